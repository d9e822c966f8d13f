"""The journal: the router's copy of the events behind current and recent facts, for explain."""

from tocsin.runtime.state.schedule import Schedule
from tocsin.runtime.state.tables import Table
from tocsin.runtime.state.views import Groups, Pairs
from tocsin.schemas.lookup import Kept
from tocsin.tables.owned import Owned, OwnedTables, keys_under

# A journal row's owner is one of these letters followed by an ID. It says whom or what the event is
# about.
OF_PERSON, OF_GROUP, OF_CHANNEL, OF_THREAD, OF_WORKSPACE, OF_FOLLOWER, OF_KEY = "pgctwfq"
Pair = tuple[str, str]


def _named_in(owner: str, kept: Kept) -> set[str]:
    """Return the other people that an event names, and any channel or thread that it ends with."""
    data = kept.data
    people = {*data.get("participants", ()), *data.get("user_ids", ()), data.get("user_id")}
    names = {OF_PERSON + name for name in people if name is not None}
    # A preference for a channel outlasts it, and a grant does not.
    ends_with = {"author": OF_PERSON, "thread": OF_THREAD, "channel": OF_CHANNEL}
    if (scope := data.get("scope")) in ends_with and (scope != "channel" or "user_id" not in data):
        names.add(ends_with[scope] + data["scope_id"])
    if owner.startswith(OF_THREAD) and "channel_id" in data:
        names.add(OF_CHANNEL + data["channel_id"])
    return names - {owner}


def _owners_of(thread_id: str, row: tuple[Kept, ...]) -> set[str]:
    channels = (each.data["channel_id"] for each in row if "channel_id" in each.data)
    return {OF_THREAD + thread_id, *(OF_CHANNEL + name for name in channels)}


class Journal(OwnedTables):
    # Events by owner and slot, where the slot says what the event sets. State from release 0.1.0
    # has neither this table nor the next.
    journal = Owned(
        Pairs[Kept],
        "person",
        keys_of=lambda own, user_id: keys_under(own.journal, OF_PERSON + user_id),
        verified=None,
        seldom_read=True,
        weight=600,
    )
    # By person and thread: the replies that made the person follow the thread, and the events that
    # ended that.
    follows = Owned(Pairs[tuple[Kept, ...]], "person", verified=None, seldom_read=True, weight=600)

    # By owner: the keys of the `journal` rows that name it, and of the `follows` rows in that
    # thread or channel.
    journal_naming = Table(Groups[str, Pair], index=True)
    follows_in = Table(Groups[str, Pair], index=True)
    journal_expiries = Table(Schedule[tuple[int, str, str]], index=True)

    @journal.indexed_by
    def _journal(self, key: Pair, *rows: Kept | None) -> None:
        relist(self.journal_naming, key, *(_named_in(key[0], r) if r else set() for r in rows))
        self.journal_expiries.move(*((r.until, *key) if r and r.until else None for r in rows))

    @follows.indexed_by
    def _follows(self, key: Pair, *rows: tuple[Kept, ...] | None) -> None:
        relist(self.follows_in, key, *(_owners_of(key[1], r) if r else set() for r in rows))
        ends, own = (row and row[-1].until for row in rows), (OF_FOLLOWER + key[0], key[1])
        self.journal_expiries.move(*((end, *own) if end else None for end in ends))


def relist(index: Groups[str, Pair], key: Pair, before: set[str], after: set[str]) -> None:
    """Update an index that lists a row's key under several names, from `before` to `after`."""
    for name in before ^ after:
        index[name, f"{len(key[0])}:{key[0]}{key[1]}"] = key if name in after else None
