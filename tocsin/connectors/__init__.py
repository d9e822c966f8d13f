"""The outside world: Kafka, Postgres and the push providers."""
