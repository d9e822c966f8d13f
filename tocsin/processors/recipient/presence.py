"""Which of a device's connections counts, and for how long."""

from msgspec.structs import replace

from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Connection, PresenceChanged
from tocsin.schemas.leases import REPORT_TTLS
from tocsin.tables.people import MAX_CONNECTIONS_OF_A_DEVICE


def counting(moment: Moment, newest: Connection) -> Connection | None:
    """Return the newest of a device's connections that has not lapsed."""
    now, leases = moment.now, moment.tenant.state.progress.leases
    for each in (newest, *newest.older):
        lease = leases.get(each.node, 0) if each.node else 0
        if now < each.until or now < min(lease, _end(moment, each)):
            return each
    return None


def may_count(moment: Moment, newest: Connection) -> bool:
    """Whether a connection counts now or might later, since a lapsed lease can be renewed."""
    return any(moment.now < _end(moment, each) for each in (newest, *newest.older))


def goes_on(moment: Moment, newest: Connection, report: Connection) -> bool:
    """Whether the report is about a known connection of a device that has stayed connected."""
    is_held = any(each.connected_at == report.connected_at for each in (newest, *newest.older))
    return is_held and counting(moment, newest) is not None


def reported(moment: Moment, newest: Connection | None, fact: PresenceChanged) -> Connection | None:
    """Return a device's connections after a presence report about one of them.

    An older connection is kept only if it has a gateway's lease, because those are seldom reported
    again.
    """
    new, held = fact.connection, [replace(newest, older=()), *newest.older] if newest else []
    since, newer, older = new.connected_at, [], []
    for each in held:
        if since and each.connected_at and moment.now < _end(moment, each):
            if each.connected_at > since:
                newer.append(each)
            elif each.connected_at < since and each.node:
                older.append(each)
    is_kept = fact.connected and (new.node or not any(counting(moment, each) for each in newer))
    kept = [*newer, *([new] if is_kept else []), *older][:MAX_CONNECTIONS_OF_A_DEVICE]
    return replace(kept[0], older=tuple(kept[1:])) if kept else None


def _end(moment: Moment, connection: Connection) -> int:
    ttls = REPORT_TTLS - 1 if connection.node else 0
    return connection.until + ttls * moment.settings.notify.presence_ttl
