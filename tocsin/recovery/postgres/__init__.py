"""Keeping the Postgres log ready for a refill: saving what only Kafka has, and erasing people."""
