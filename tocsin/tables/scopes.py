"""The names of scopes, which both stages use.

A scope is the thing to which a grant gives access.
"""

# The others are "space:ID", "channel:ID" and, for a DM's participants, "dm:ID".
WORKSPACE_SCOPE = "workspace"
# The workspace's owners hold this scope. It opens the same channels as the workspace's.
OWNERS_SCOPE = "owners"


def channel_in(scope: str) -> str | None:
    """Return the channel's ID if the scope is a single channel."""
    kind, _, name = scope.partition(":")
    return name if kind in ("channel", "dm") else None
