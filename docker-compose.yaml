# One Apache Kafka node for development, at 127.0.0.1:9092. It has no authentication.
services:
  kafka:
    image: apache/kafka:4.1.0
    ports:
      - "127.0.0.1:9092:9092"
      - "127.0.0.1:8081:8081" # schema-registry, below
      - "127.0.0.1:8080:8080" # demo, below
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # The tests rely on the rest; tests/bed/kafka.py says why.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: 1000
      KAFKA_GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS: 100
      KAFKA_GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS: 200
      KAFKA_GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS: 3000
      KAFKA_GROUP_CONSUMER_SESSION_TIMEOUT_MS: 6000
      KAFKA_LOG_RETENTION_MS: -1
      KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS: 500
      KAFKA_LOG_CLEANER_BACKOFF_MS: 200
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server 127.0.0.1:9092 --list
      interval: 10s
      retries: 12

  # For development only: postgresql://postgres:kpipe@127.0.0.1:5432/postgres
  postgres:
    image: postgres:17
    ports:
      - "127.0.0.1:5432:5432"
    environment:
      POSTGRES_PASSWORD: kpipe
    healthcheck:
      test: pg_isready --host 127.0.0.1
      interval: 2s
      retries: 30

  # For development only: http://127.0.0.1:8081. It shares Kafka's network, as the broker
  # advertises 127.0.0.1.
  schema-registry:
    image: confluentinc/cp-schema-registry:8.0.0
    network_mode: service:kafka
    depends_on:
      kafka:
        condition: service_healthy
    environment:
      SCHEMA_REGISTRY_HOST_NAME: localhost
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: PLAINTEXT://127.0.0.1:9092
      SCHEMA_REGISTRY_KAFKASTORE_TOPIC_REPLICATION_FACTOR: 1

  # The rest starts with `docker compose --profile monitoring up`; see docs/operating.md.
  demo:
    profiles: [monitoring]
    build:
      context: .
      dockerfile: deploy/demo/Dockerfile
    network_mode: service:kafka
    depends_on:
      kafka:
        condition: service_healthy
    stop_grace_period: 35s
    environment:
      KAFKA_BOOTSTRAP_SERVERS: 127.0.0.1:9092
      KAFKA_CONSUMER_GROUP: shop
      OTEL_SERVICE_NAME: shop
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OTEL_TRACES_SAMPLER: parentbased_traceidratio
      OTEL_TRACES_SAMPLER_ARG: "0.01"

  collector:
    profiles: [monitoring]
    image: otel/opentelemetry-collector-contrib:0.135.0
    ports:
      - "127.0.0.1:4318:4318"
    volumes:
      - ./deploy/collector.yaml:/etc/otelcol-contrib/config.yaml:ro

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro

  # http://127.0.0.1:3000, where anybody may look and nobody may log in.
  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    ports:
      - "127.0.0.1:3000:3000"
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      KPIPE_DASHBOARDS: /etc/grafana/provisioning/dashboards
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/kpipe.json
    volumes:
      - ./deploy/grafana:/etc/grafana/provisioning:ro
