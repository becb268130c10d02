# Onemore on Kafka and Redis, on one machine, with a simulated game. See docs/guides/production.md.
name: onemore

x-onemore: &onemore
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    ONEMORE_GAME: /etc/onemore/game.toml
    ONEMORE_KAFKA: kafka:19092
    ONEMORE_REDIS: redis://redis:6379
    # Every role needs the same archive. By default it is a folder in the shared volume.
    ONEMORE_ARCHIVE: ${ONEMORE_ARCHIVE:-/data/archive}
    ONEMORE_SHARDS: ${ONEMORE_SHARDS:-8}
    # Without these, the first container to start makes keys in the shared volume: docker compose exec api onemore keys
    ONEMORE_INGEST_KEY: ${ONEMORE_INGEST_KEY:-}
    ONEMORE_READ_KEY: ${ONEMORE_READ_KEY:-}
    ONEMORE_CAMPAIGN_KEY: ${ONEMORE_CAMPAIGN_KEY:-}
    ONEMORE_ADMIN_KEY: ${ONEMORE_ADMIN_KEY:-}
    ONEMORE_DESTINATION: ${ONEMORE_DESTINATION:-}
    ONEMORE_ALARMS_TO: ${ONEMORE_ALARMS_TO:-}
    ONEMORE_WEBHOOK_SECRET: ${ONEMORE_WEBHOOK_SECRET:-}
  # Every other setting in .env is passed on too, such as a destination's own ONEMORE_WEBHOOK_SECRET_<NAME>.
  env_file:
    - {path: .env, required: false}
  volumes:
    - data:/data
    - type: bind
      source: ${ONEMORE_GAME:-./service/simulate/puzzle.toml}
      target: /etc/onemore/game.toml
      read_only: true
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  api:
    <<: *onemore
    command: onemore serve --role api --host 0.0.0.0 --port 8000
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *onemore
    command: onemore serve --role worker --host 0.0.0.0 --port 8000
    deploy: {replicas: 2}

  trainer:
    <<: *onemore
    command: onemore serve --role trainer --host 0.0.0.0 --port 8000

  demo:
    <<: *onemore
    command: onemore simulate puzzle --players 2000 --days 60 --seed 1 --send --follow
    restart: "no"
    healthcheck: {disable: true}
    # Always its own definition, so that simulated players never reach the topic of yours.
    volumes: ["data:/data", "./service/simulate/puzzle.toml:/etc/onemore/game.toml:ro"]
    depends_on:
      worker: {condition: service_healthy}
      trainer: {condition: service_healthy}

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    stop_grace_period: 30s
    ports: ["127.0.0.1:9092:9092"]
    # One KAFKA_ variable makes the image drop its whole default configuration, so this is all of it.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # With no replica to fall back on, a record must be on disk before it is acknowledged.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  redis:
    image: redis:7.4
    restart: unless-stopped
    command: redis-server --appendonly yes --maxmemory-policy noeviction --auto-aof-rewrite-min-size 1gb
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 5s
      start_period: 60s

volumes:
  data:
  kafka:
  redis:
