"""aiokafka's clients with Tocsin's overrides, and helpers that read and write with them."""
