"""Faust's partition assignor, extended to know which workers' copies have caught up.

The join and sync messages keep Faust's format, with one extra field.
"""

import sys
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from faust.assignor.client_assignment import ClientAssignment
from faust.assignor.partition_assignor import PartitionAssignor
from msgspec.structs import replace

from tocsin.runtime.placement import Member, Share, place
from tocsin.schemas.versions import FORMAT

_FIELD = "tocsin"
_T = TypeVar("_T", Member, Share)


class Assignor(PartitionAssignor):
    """The stage sets `member` before it joins the group, and reads its `share` afterwards."""

    member = Member()
    share = Share()
    # The most partitions to assign. Any that were added to an input topic after the generation was
    # created are ignored.
    partitions = sys.maxsize

    @property
    def name(self) -> str:
        """The name includes the format, so that workers of two formats cannot share a group."""
        return f"tocsin-{FORMAT}"

    def metadata(self, topics: set[str]) -> ConsumerProtocolMemberMetadata:
        message = _extended(self._metadata.dumps(), self.member)
        return ConsumerProtocolMemberMetadata(self.version, list(topics), message)

    def on_assignment(self, assignment: Any) -> None:
        super().on_assignment(assignment)
        share = _extension(self._decompress(assignment.user_data), Share)
        self.share = replace(share, actives={tp.partition for tp in self._active_tps})

    def _perform_assignment(
        self, cluster: Any, member_metadata: Mapping[str, Any]
    ) -> dict[str, ConsumerProtocolMemberAssignment]:
        clients = {name: self._get_client_metadata(m) for name, m in member_metadata.items()}
        self._update_member_urls(clients)
        members = {
            name: replace(
                _extension(member_metadata[name].user_data, Member),
                actives=frozenset(tp.partition for tp in client.assignment.active_tps),
            )
            for name, client in clients.items()
        }
        # A stage's input topics are co-partitioned.
        topics = {topic for each in member_metadata.values() for topic in each.subscription}
        counts = {topic: len(cluster.partitions_for_topic(topic) or ()) for topic in topics}
        known = [topic for topic, count in counts.items() if count]
        count = min((counts[topic] for topic in known), default=0)
        shares = place(members, min(count, self.partitions))
        assignments = {
            name: ClientAssignment(
                actives={topic: sorted(share.actives) for topic in known},
                standbys={topic: sorted(share.standbys) for topic in known},
            )
            for name, share in shares.items()
        }
        messages = dict(self._protocol_assignments(assignments, {}, {}, dict.fromkeys(known, 0)))
        for name, message in messages.items():
            extended = _extended(self._decompress(message.user_data), shares[name])
            message.user_data = self._compress(extended)
        return messages


def _extended(message: bytes, extension: Member | Share) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(message) | {_FIELD: extension})


def _extension(message: bytes, kind: type[_T]) -> _T:
    return msgspec.convert(msgspec.json.decode(message).get(_FIELD, {}), kind)
