"""Turning logs and telemetry on for a process."""

import logging

from tocsin.settings import Settings


def set_up(settings: Settings, process: str) -> None:
    logging.basicConfig(
        level=logging.INFO, format=f"%(asctime)s {process} %(levelname)s %(message)s"
    )
    # Their retries log a line each, and Tocsin reports the same faults once.
    for library in ("aiokafka", "faust", "mode"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
