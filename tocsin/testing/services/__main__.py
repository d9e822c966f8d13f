"""Start Kafka and PostgreSQL, print their addresses for a shell, and stay up."""

import argparse
import shlex
import signal
import sys
import threading
from contextlib import suppress

from tocsin.testing.services import (
    KAFKA_VARIABLE,
    POSTGRES_VARIABLE,
    ServiceUnavailable,
    kafka,
    postgres,
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tocsin.testing.services", description=__doc__)
    parser.add_argument("--native", action="store_true", help="ignore Docker and the environment")
    native = parser.parse_args().native
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            suppress(KeyboardInterrupt),
            postgres(native=native) as database,
            kafka(native=native) as broker,
        ):
            print(f"export {KAFKA_VARIABLE}={shlex.quote(broker.brokers)}")
            print(f"export {POSTGRES_VARIABLE}={shlex.quote(database.url)}", flush=True)
            print("Running until Ctrl-C.", file=sys.stderr)
            threading.Event().wait()
    except ServiceUnavailable as error:
        sys.exit(f"tocsin: {error}")


if __name__ == "__main__":
    main()
