"""Real processes for the tests to drive: the rillway binary, a Flight client and a Kafka broker."""
