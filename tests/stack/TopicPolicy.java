import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses small segments, as Confluent Cloud does. A topic named "strict..." meets other services' limits too. */
public class TopicPolicy implements CreateTopicPolicy {
    private static final long MIN_SEGMENT_BYTES = 52428800L;
    private static final long MAX_RETENTION_MS = 90 * 86400000L;

    public void validate(RequestMetadata request) {
        Map<String, String> config = request.configs();
        if (Long.parseLong(config.getOrDefault("segment.bytes", "1073741824")) < MIN_SEGMENT_BYTES) {
            throw new PolicyViolationException("segment.bytes must be at least " + MIN_SEGMENT_BYTES);
        }
        if (!request.topic().startsWith("strict")) {
            return;
        }
        if (Long.parseLong(config.getOrDefault("retention.ms", "0")) > MAX_RETENTION_MS) {
            throw new PolicyViolationException("retention.ms must be at most " + MAX_RETENTION_MS);
        }
        if (config.containsKey("segment.ms")) {
            throw new PolicyViolationException("segment.ms cannot be set");
        }
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
