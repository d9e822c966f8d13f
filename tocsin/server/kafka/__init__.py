"""The backend in production: Kafka and the workers."""
