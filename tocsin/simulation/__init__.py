"""The processors, driven without a broker."""
