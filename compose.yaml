# rillway and one Kafka node, to try on one machine. Neither asks for credentials, so their ports
# are published on loopback only. Tables reach Kafka at kafka:19092; the host at 127.0.0.1:9092.
name: rillway

services:
  rillway:
    build: .
    environment:
      RILLWAY_INSECURE: "true"
    ports:
      - 127.0.0.1:7455:7455
    volumes:
      - rillway-data:/var/lib/rillway
      - rillway-files:/srv/rillway
    depends_on:
      kafka:
        condition: service_healthy
    # Time to commit after SIGTERM.
    stop_grace_period: 1m
    restart: unless-stopped

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,NETWORK://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,NETWORK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,NETWORK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: NETWORK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # With three replicas, the default, one node can hold no offsets and no transactions.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka-data:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      start_period: 1m
    restart: unless-stopped

volumes:
  kafka-data:
  rillway-data:
  rillway-files:
