"""Kafka clients and topics."""

from tocsin.connectors.kafka import aiokafka_overrides as aiokafka_overrides
