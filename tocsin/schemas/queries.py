"""What the server asks about a person. `processors/recipient/queries.py` answers each query."""

from typing import Any, Generic, TypeVar, Union, get_args

import msgspec
from msgspec import Struct

from tocsin.schemas.feed import FeedCounts, FeedFilter, FeedPage, Settled
from tocsin.schemas.person import MailChoices, PersonView, Standing

A = TypeVar("A")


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

    # A person may be able to read thousands of them.
    with_channels: bool = True
    with_feed: bool = False


class StandingQuery(PersonQuery[Standing], frozen=True):
    """Only what decides whether their tokens are good."""


class FeedQuery(PersonQuery[FeedPage], frozen=True):
    wanted: FeedFilter = FeedFilter()


class CountsQuery(PersonQuery[FeedCounts], frozen=True):
    of_each_workspace: bool = False


class SettledQuery(PersonQuery[Settled], frozen=True):
    """About a mark or an answer of theirs that has just been appended, by its event's digest."""

    digest: int


class MailQuery(PersonQuery[MailChoices], frozen=True):
    """What is mailed to one address of theirs. `category` is listed even if nobody declared it."""

    fingerprint: str
    category: str | None = None


# This stays below every query.
ANY_PERSON_QUERY: Any = Union[*PersonQuery.__subclasses__()]
