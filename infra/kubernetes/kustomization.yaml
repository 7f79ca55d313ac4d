# Workers, gateways and a Redis, on your own Kafka. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: goalguard
resources: [worker.yaml, gateway.yaml, redis.yaml]
images:
  - name: goalguard
    newName: registry.example.com/goalguard
    newTag: 0.3.0
configMapGenerator:
  - name: goalguard
    literals:
      - GOALGUARD_KAFKA=kafka.example.com:9093
      - GOALGUARD_KAFKA_MECHANISM=SCRAM-SHA-512
      - GOALGUARD_PREFIX=goalguard
  # To sign in with an identity provider, put trust.yml in this folder and uncomment these lines.
  #   - GOALGUARD_TRUST=/trust/trust.yml
  # - name: goalguard-trust
  #   files: [trust.yml]
