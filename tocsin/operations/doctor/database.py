"""The event log, and how far the mirror is behind it."""

from collections.abc import Iterator

from tocsin.connectors.postgres.connection import (
    SharedSession,
    connect_briefly,
    only_row,
    require_own_session,
)
from tocsin.connectors.postgres.erasures import overdue_erasure
from tocsin.connectors.postgres.log import log_status
from tocsin.operations.doctor.findings import Finding, fault, fault_from, ok, warning
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.time import SECOND, format_duration, format_instant, wall_clock
from tocsin.settings import Settings

# This is longer than another mirror needs to notice a silent leader, with the default lease.
LONGEST_WAIT = 30 * SECOND


def check_database(settings: Settings) -> Iterator[Finding]:
    postgres = settings.postgres
    if postgres.url is None:
        yield ok("database", "none: postgres.url is not set, so events come by Kafka or HTTP")
        return
    try:
        with connect_briefly(postgres) as connection:
            is_replica = only_row(connection.execute("select pg_is_in_recovery()"))[0]
            log, server = log_status(connection), connection.info.server_version // 10_000
            erased_at = overdue_erasure(connection)
        require_own_session(postgres)
    except SharedSession:
        yield warning(
            "database",
            "postgres.url leads to a pooler in transaction mode, which the mirror refuses",
            "give the mirror the address of PostgreSQL itself, or of a pool in session mode",
        )
    except TocsinError as error:
        yield fault_from("database", error, "check postgres.url, and that its role owns the log")
        return
    if is_replica:
        yield fault("database", "this server is a replica", "point postgres.url at the primary")
        return
    yield ok("database", f"PostgreSQL {server}, event log at version {log.schema_version}")
    waited = log.oldest_unmirrored_age or 0
    if waited > LONGEST_WAIT:
        yield fault(
            "database",
            f"events not yet in Kafka: {log.unmirrored:,}, "
            f"the oldest for {format_duration(waited - waited % SECOND)}",
            "start tocsin mirror; if one runs, its log says why it waits",
        )
    else:
        yield ok("database", f"events not yet in Kafka: {log.unmirrored:,}")
    deadline = settings.erasure.deadline
    if erased_at is not None and (waited := wall_clock() - erased_at) > deadline // 2:
        yield (fault if waited > deadline else warning)(
            "database",
            f"the erasure of {format_instant(erased_at - erased_at % SECOND)} is not yet carried "
            f"out in the Postgres log, and its deadline is {format_duration(deadline)}",
            "start tocsin mirror; if one runs, its log says why it waits",
        )
