"""Run a command with one Kafka broker and one PostgreSQL server for all of its processes."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress

from tocsin.testing import services


def main() -> int:
    environment = dict(os.environ)
    with ExitStack() as stack:
        # What cannot be had is reported by the tests that need it.
        with suppress(services.ServiceUnavailable):
            environment[services.KAFKA_VARIABLE] = stack.enter_context(services.kafka()).brokers
        with suppress(services.ServiceUnavailable):
            environment[services.POSTGRES_VARIABLE] = stack.enter_context(services.postgres()).url
        return subprocess.call(sys.argv[1:], env=environment)


if __name__ == "__main__":
    sys.exit(main())
