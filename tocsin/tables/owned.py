"""Each table declares who owns its rows, and so how they are erased, placed, shown and verified."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeVar

from tocsin.runtime.state.tables import Table, Workspace
from tocsin.runtime.state.views import Groups, Pairs, Rows, View
from tocsin.schemas.facts import Origin

# In the recipient stage, the rows of a person or a token lie in that owner's partition, and their
# keys start with its ID. A channel's rows lie in each partition that has a reader of it.
Owner = Literal["person", "token", "channel", "workspace"]

_V = TypeVar("_V", bound=View)


class Carry(NamedTuple):
    """How a person's waiting row is carried over to the next generation at a cut-over."""

    # Returns the event for which the row is waiting, or None.
    waits_for: Callable[[Any], Origin | None]
    # Makes the fact from the row's IDs and its stored text, or None. The fact's handler merges the
    # old row with the new one.
    fact: Callable[..., Any]


class Owned(Table[_V]):
    """Declares a table whose rows reach the changelog.

    `keys_of` finds a person's keys, if they do not start with the person's ID.

    `verified` returns the part of a row that the log alone decides, in a form that is safe to
    print. `tocsin state verify` skips the table if `verified` is None, and a row for which it
    returns None.

    `shown` returns a row as `tocsin state show` prints it under `rows`. It must return no secret.
    """

    def __init__(
        self,
        view: type[_V],
        owner: Owner,
        *,
        keys_of: Callable[[Any, str], list[Any]] | None = None,
        outlasts_erasure: bool = False,
        verified: Callable[[Any], object] | None = lambda row: row,
        shown: Callable[[Any], object] | None = None,
        carried: Carry | None = None,
        **storage: Any,
    ) -> None:
        super().__init__(view, **storage)
        self.owner, self.keys_of, self.outlasts_erasure = owner, keys_of, outlasts_erasure
        self.verified, self.shown, self.carried = verified, shown, carried


class OwnedTables(Workspace):
    @classmethod
    def owned_by(cls, *owners: Owner) -> dict[str, Owned[Any]]:
        """Return the tables of these owners by stored name, or all tables if none is given."""
        tables = {name: each for name, each in cls.TABLES.items() if isinstance(each, Owned)}
        assert len(tables) == len(cls.TABLES), "a table that is no index must be Owned"
        return {name: each for name, each in tables.items() if each.owner in owners or not owners}

    def rows_of(self, table: Owned[Any], user_id: str) -> Iterator[tuple[Any, Any]]:
        """A person's keys and rows in one of their tables."""
        view = getattr(self, table.attribute)
        if table.keys_of is not None:
            yield from ((key, view[key]) for key in table.keys_of(self, user_id))
        elif not isinstance(view, Rows):
            yield from (((user_id, name), row) for name, row in view.of(user_id).items())
        elif user_id in view:
            yield user_id, view[user_id]

    def forget(self, user_id: str) -> None:
        """Delete an erased person's rows."""
        for table in self.owned_by("person").values():
            if self._erases(table):
                for key, _ in self.rows_of(table, user_id):
                    getattr(self, table.attribute)[key] = None

    def _erases(self, table: Owned[Any]) -> bool:
        return not table.outlasts_erasure


def keys_under(view: Pairs[Any] | Groups[str, Any], first: str) -> list[tuple[str, str]]:
    return [(first, second) for second in view.of(first)]
