# For development: one Kafka node, PostgreSQL and Tocsin, on the loopback ports 9092, 5432 and 8080.
# One key serves the ingest API and the console, and no provider is configured.
#
#   export TOCSIN_KEY=$(openssl rand -hex 32)
#   docker compose up --build
#   docker compose exec worker tocsin status
name: tocsin

x-settings: &settings
  TOCSIN_KAFKA__BROKERS: kafka:19092
  TOCSIN_KAFKA__PARTITIONS: "2"
  TOCSIN_POSTGRES__URL: postgresql://tocsin:tocsin@postgres/tocsin
  TOCSIN_WORKER__INTERNAL_KEY: &key ${TOCSIN_KEY:?set it to the output of openssl rand -hex 32}
  TOCSIN_LOG__FORMAT: text

x-tocsin: &tocsin
  build: .
  environment: *settings
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-service: &service
  <<: *tocsin
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    topics: {condition: service_completed_successfully}
    migrate: {condition: service_completed_successfully}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8080/readyz", timeout=4)
    interval: 5s
    start_period: 60s

services:
  kafka:
    image: apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      start_period: 60s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: tocsin
      POSTGRES_PASSWORD: tocsin
    ports: ["127.0.0.1:5432:5432"]
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP: the image first runs a server without it, to set the cluster up.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tocsin]
      interval: 2s
      start_period: 60s

  topics:
    <<: *tocsin
    command: [topics, create]
    depends_on:
      kafka: {condition: service_healthy}

  migrate:
    <<: *tocsin
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *service
    command: [worker]
    environment:
      <<: *settings
      TOCSIN_WORKER__HOST: 0.0.0.0
      TOCSIN_WORKER__PORT: "8080"
      TOCSIN_WORKER__ADVERTISED_HOST: worker
      TOCSIN_WORKER__STATE_DIR: /var/lib/tocsin/state
    volumes: [state:/var/lib/tocsin]

  mirror:
    <<: *service
    command: [mirror]
    environment:
      <<: *settings
      TOCSIN_MIRROR__PORT: "8080"

  serve:
    <<: *service
    command: [serve]
    environment:
      <<: *settings
      TOCSIN_SERVE__HOST: 0.0.0.0
      TOCSIN_SERVE__PORT: "8080"
      TOCSIN_SERVE__API_KEYS__DEVELOPER__KEY: *key
      TOCSIN_SERVE__API_KEYS__DEVELOPER__WORKSPACES: "*"
      TOCSIN_CONSOLE__KEY: *key
    ports: ["127.0.0.1:8080:8080"]

volumes:
  kafka:
  postgres:
  state:
