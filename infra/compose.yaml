# The whole stack on one host. Only the gateway is published, and only on loopback. See docs/operations.md.
name: goalguard

x-goalguard: &goalguard
  image: goalguard
  pull_policy: never
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 20s
  depends_on:
    topics: {condition: service_completed_successfully}

x-environment: &environment
  GOALGUARD_KAFKA: kafka:9092
  GOALGUARD_SECRET: ${GOALGUARD_SECRET:?put GOALGUARD_SECRET in infra/.env; make one with openssl rand -hex 32}

services:
  kafka:
    image: apache/kafka:4.3.2
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    volumes: ["kafka:/var/lib/kafka/data"]

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, ""]  # the read model is rebuilt from Kafka

  topics:
    <<: *goalguard
    build: {context: .., dockerfile: infra/Dockerfile}
    pull_policy: build
    restart: "no"
    # Kafka takes a while to start. This waits for it, since some engines run no health checks.
    entrypoint: [sh, -c, 'for try in $$(seq 60); do goalguard "$$@" && exit; sleep 2; done; exit 1', sh]
    command: [topics, create]
    environment: *environment
    depends_on: [kafka]

  worker:
    <<: *goalguard
    command: [worker, --host, 0.0.0.0, --port, "8751"]
    environment:
      <<: *environment
      GOALGUARD_ALERT_URLS: ${GOALGUARD_ALERT_URLS:-}
    deploy: {replicas: 2}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8751/readyz')"]
      interval: 10s
      start_period: 60s

  gateway:
    <<: *goalguard
    command: [gateway, --host, 0.0.0.0, --port, "8750"]
    environment:
      <<: *environment
      GOALGUARD_REDIS: redis://redis:6379
      GOALGUARD_TRUST: ${GOALGUARD_TRUST:+/trust.yml}
      GOALGUARD_METRIC_LABELS: ${GOALGUARD_METRIC_LABELS:-}
    volumes:
      - {type: bind, source: "${GOALGUARD_TRUST:-/dev/null}", target: /trust.yml, read_only: true}
    ports: ["127.0.0.1:${GATEWAY_PORT:-8750}:8750"]
    tmpfs: [/tmp]  # for replays and exports
    depends_on:
      topics: {condition: service_completed_successfully}
      redis: {condition: service_started}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8750/readyz')"]
      interval: 10s
      start_period: 60s

volumes:
  kafka:
