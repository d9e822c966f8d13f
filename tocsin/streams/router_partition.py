"""One partition of the router stage."""

import logging
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from aiokafka import ConsumerRecord, TopicPartition

from tocsin.connectors.kafka.transactions import Writes, unkeyed
from tocsin.connectors.providers import installed_providers
from tocsin.connectors.telemetry.instruments import count_events
from tocsin.processors.router import Router
from tocsin.schemas.errors import InvalidEvent, NewerFormat, TocsinError
from tocsin.schemas.inbox import InboxItem, pack
from tocsin.schemas.public import DeadLetter, check_format
from tocsin.schemas.records import each_event_in, parse_placed
from tocsin.schemas.refused import Refused
from tocsin.schemas.time import MILLISECOND
from tocsin.streams.context import Context
from tocsin.streams.partition import AT_ONCE, EVENTUALLY, Partition, before
from tocsin.streams.public_writes import write_dead_letters
from tocsin.tables.directory import RouterState

logger = logging.getLogger(__name__)

# A topic, partition, offset and index in the record.
EventPlace = tuple[str, int, int, int]


class RouterPartition(Partition):
    stage = "router"
    state: RouterState

    def __init__(
        self,
        context: Context,
        number: int,
        want_more: Callable[[], None],
        quarantined: dict[EventPlace, str],
    ) -> None:
        super().__init__(context, number, want_more)
        self.state = RouterState(None, context.settings)
        partitions = context.partition_counts[context.topics.inbox]
        self._router = Router(self.state, partitions, installed_providers())
        self._quarantined = quarantined
        self._items: defaultdict[int, list[InboxItem]] = defaultdict(list)
        self._letters: list[DeadLetter] = []
        self._read = self._routed = 0

    def topics(self) -> dict[str, str]:
        return {"presence": self.context.topics.presence, "events": self.context.topics.events}

    def admissible(self, records: list[ConsumerRecord]) -> int:
        return before(records, self.context.horizon)

    def apply(self, place: TopicPartition, records: Iterable[ConsumerRecord]) -> Iterator[None]:
        router, items = self._router, self._items
        route = router.route if self.inputs[place] == "events" else router.route_fleeting
        partitions = self.context.partition_counts[place.topic]
        for record in records:
            at = record.timestamp * MILLISECOND
            refused = Refused()
            for index, raw in refused.to_parse(
                each_event_in(record.key, record.value, record.headers)
            ):
                where = (place.topic, place.partition, record.offset, index)
                try:
                    if record.headers:
                        check_format(place.topic, record.headers)
                    if where in self._quarantined:
                        raise InvalidEvent("event", self._quarantined[where])
                    routed = route(parse_placed(raw, self.number, partitions), at)
                    while router.is_slicing:
                        yield
                        routed += router.next_slice()
                    for partition, item in routed:
                        items[partition].append(item)
                        self._routed += 1
                except InvalidEvent as fault:
                    refused.add(index, raw, fault)
                except NewerFormat as newer:
                    # Any producer can set a header, so this must not stop the partition.
                    refused.add(index, raw, InvalidEvent("event", str(newer)))
                except Exception as error:
                    raise self._quarantine(where, error) from None
                yield
            self._read += refused.read
            self._letters += refused.letters(at, place.topic, place.partition, record.offset)

    def count_outputs(self) -> int:
        return self.state.changed + self._routed + len(self._letters)

    def patience(self) -> float:
        return AT_ONCE if self._items or self._letters else EVENTUALLY

    def take_outputs(self, writes: Writes) -> Callable[[], None]:
        for partition, items in self._items.items():
            writes.add(self.context.topics.inbox, partition, unkeyed(pack(items)))
        write_dead_letters(self.context, writes, self._letters)
        router = self._router
        dead = sum(letter.count for letter in self._letters if letter.part == 1)
        read, duplicate, unknown = self._read, router.duplicates, router.unknown
        self._items, self._letters = defaultdict(list), []
        self._read = self._routed = router.duplicates = router.unknown = 0

        def afterwards() -> None:
            applied = read - duplicate - unknown - dead
            count_events(applied=applied, duplicate=duplicate, unknown=unknown, dead=dead)
            if dead:
                logger.warning("%d invalid events went to the dead letters", dead)

        return afterwards

    def _quarantine(self, where: EventPlace, error: Exception) -> TocsinError:
        """A fault of ours may have left the state half changed: reload, and leave the event out."""
        name = type(error).__name__
        self._quarantined[where] = f"could not be applied: a fault in Tocsin, {name}"
        # The exception's text may quote the event; its frames do not.
        logger.error(
            "%s at %s:\n%s", name, where, "".join(traceback.format_tb(error.__traceback__))
        )
        return TocsinError(f"the event at offset {where[2]} is set aside after a {name}")
