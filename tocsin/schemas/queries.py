"""What the server asks about a person. `processors/recipient/queries.py` answers each query."""

from typing import Any, Generic, Literal, TypeVar, Union, get_args

import msgspec
from msgspec import Struct

from tocsin.schemas.feed import FeedCounts, FeedFilter, FeedPage, Settled
from tocsin.schemas.person import MailChoices, PersonView, Standing

A = TypeVar("A")
# The lists of a `PersonView` that take time to make, because a person may have thousands of rows.
LongList = Literal["unread", "preferences", "categories", "channels", "deliveries", "planned"]
LONG_LISTS: tuple[LongList, ...] = get_args(LongList)


class PersonQuery(Struct, Generic[A], frozen=True, tag=True):
    """A subclass names the type of its answer, as in `PersonQuery[PersonView]`."""

    workspace: str
    user_id: str

    def decode_answer(self, encoded: bytes) -> A:
        [answer_type] = get_args(type(self).__orig_bases__[0])  # type: ignore[attr-defined]
        answer: A = msgspec.json.decode(encoded, type=answer_type)
        return answer


class ViewQuery(PersonQuery[PersonView], frozen=True):
    """All that is held about the person."""

    # The long lists that are not named here come back empty.
    lists: tuple[LongList, ...] = LONG_LISTS
    with_feed: bool = False


class StandingQuery(PersonQuery[Standing], frozen=True):
    """Asks only for what decides whether the person's JWTs are accepted."""


class FeedQuery(PersonQuery[FeedPage], frozen=True):
    wanted: FeedFilter = FeedFilter()


class CountsQuery(PersonQuery[FeedCounts], frozen=True):
    of_each_workspace: bool = False


class SettledQuery(PersonQuery[Settled], frozen=True):
    """Asks whether a mark or an answer has been applied. Its event is named by its digest."""

    digest: int


class MailQuery(PersonQuery[MailChoices], frozen=True):
    """Asks what is mailed to one of the person's addresses.

    The answer lists `category` even if nobody has declared it.
    """

    fingerprint: str
    category: str | None = None


# This line must stay below every query class, since it collects them.
ANY_PERSON_QUERY: Any = Union[*PersonQuery.__subclasses__()]
