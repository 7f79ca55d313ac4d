"""What a gateway reads from Kafka and writes to it."""
