"""Leases, which let one heartbeat of a gateway node stand for all its connections.

A presence report lasts for `notify.presence_ttl`. If its source names a node, it lasts as long as
that node's lease, up to `REPORT_TTLS` times that setting.
"""

GATEWAY_SOURCE = "tocsin/gateway"
REPORT_TTLS = 40

_NODE_SOURCE = f"{GATEWAY_SOURCE}#"
_LONGEST_NODE_ID = 16

# When the lease of each node ends.
Leases = dict[str, int]


def source_of(node: str | None) -> str:
    return GATEWAY_SOURCE if node is None else _NODE_SOURCE + node


def node_of(source: str) -> str | None:
    if not source.startswith(_NODE_SOURCE):
        return None
    return source.removeprefix(_NODE_SOURCE)[:_LONGEST_NODE_ID] or None
