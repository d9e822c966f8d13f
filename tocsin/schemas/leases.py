"""How one heartbeat of a gateway node stands for those of all its connections.

A report of presence holds for `notify.presence_ttl`. One whose source names a node holds on, up to
`REPORT_TTLS` times that, for as long as the node's lease does.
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
