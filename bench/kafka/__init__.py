"""Kafka to Kafka on one broker: CPU time per event, latency, and uneven backlogs."""
