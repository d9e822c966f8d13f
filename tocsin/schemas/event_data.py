"""What every event type is built from, and what it can declare about itself."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationError
from pydantic_core import InitErrorDetails

from tocsin.schemas.fields import stop_at_first_fault

# The fields that name people. Mentions are separate, as they do not show that a person exists.
ONE_PERSON = ("user_id", "author_id", "agent_id", "triggered_by", "actor_id")
_PEOPLE = ("user_ids", "participants")
MANY_PEOPLE = (*_PEOPLE, "mentions", "except_ids")
_OF_THE_ENVELOPE = ("id", "time", "workspace", "source", "backfill", "traceparent")

CATALOGUE: dict[str, type["EventData"]] = {}


def models_in(annotation: object) -> Iterator[type[BaseModel]]:
    """The models in a field's annotation, including those inside a union or a tuple."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for each in get_args(annotation):
        yield from models_in(each)


def _unknown(
    model: type[BaseModel], given: object, field_path: tuple[str | int, ...] = ()
) -> Iterator[InitErrorDetails]:
    """An error for each name that the model, or one inside it, does not have."""
    for index, each in enumerate(given) if isinstance(given, list | tuple) else ():
        yield from _unknown(model, each, (*field_path, index))
    fields = model.model_fields
    for name, value in given.items() if isinstance(given, Mapping) else ():
        if name not in fields:
            [nearest] = get_close_matches(str(name).lower(), fields, n=1, cutoff=0)
            advice = f"the nearest is {nearest}, of {', '.join(fields)}"
            if name in _OF_THE_ENVELOPE:
                advice = "give it to the call that sends the event"
            error = ValueError(f"{name} is not a field of {model.__name__}: {advice}")
            loc = (*field_path, str(name))
            yield InitErrorDetails(type="value_error", loc=loc, input=None, ctx={"error": error})
        elif isinstance(value, Mapping | list | tuple):
            for inner in models_in(fields[name].annotation):
                yield from _unknown(inner, value, (*field_path, name))


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass as _Strict
else:

    class _Strict(type(BaseModel)):
        """Makes a model's constructor refuse unknown arguments. The parser still ignores them."""

        def __call__(cls, /, *positional, **given):
            if errors := list(_unknown(cls, given)):
                raise ValidationError.from_exception_data(cls.__name__, errors, hide_input=True)
            return super().__call__(*positional, **given)


class Model(BaseModel, metaclass=_Strict):
    # Input is hidden because errors get logged, and fields hold tokens and previews.
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        stop_at_first_fault(schema := handler(source))
        return schema


class EventData(Model):
    """What one event says. Each subclass is one event type."""

    type: ClassVar[str]
    # A subclass sets any of the following with a class keyword, beside `type`. If the event sets a
    # lasting fact, `lasting` says whom or what the fact is about, and the journal keeps the event
    # for explain. "holders" means each of its `user_ids` and `group_ids`.
    lasting: ClassVar[
        Literal["person", "holders", "token", "channel", "thread", "workspace"] | None
    ] = None
    # The field that names the people whom the event notifies.
    notifies: ClassVar[str | None] = None
    # The event removes something. It does not undo an erasure, and cannot be a workspace's first
    # event.
    takes_away: ClassVar[bool] = False
    # The event sets no lasting fact, but the application has no record from which to resend it.
    irreplaceable: ClassVar[bool] = False
    # The fields that stay in the Postgres log when the event's `user_id` is erased, with stand-ins
    # for personal values. If there are none, the event concerns nobody else and nothing of it
    # stays.
    outlives_erasure: ClassVar[tuple[str, ...]] = ()
    # With shared accounts, the event may concern the person in all of their workspaces.
    shared: ClassVar[bool] = False
    # The event may arrive on the `presence` topic.
    ephemeral: ClassVar[bool] = False
    # The first parser version that knows the type, and the fields that each later one added.
    since_parser: ClassVar[int] = 1
    added_fields: ClassVar[dict[int, tuple[str, ...]]] = {}
    # An added field with an unusable value is dropped, unless it is listed here. Without these
    # fields the event would notify the wrong people, or at the wrong time.
    never_dropped: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **declared: Any) -> None:
        super().__init_subclass__()
        for name, value in declared.items():
            if name not in EventData.__class_vars__:
                raise TypeError(f"{cls.__name__} declares {name}, which no event type has")
            setattr(cls, name, value)
        if "type" in declared:
            CATALOGUE[cls.type] = cls

    def people(self, *, with_mentioned: bool = False) -> list[str]:
        """The IDs of the people whom the event names."""
        given, lists = self.__dict__, MANY_PEOPLE if with_mentioned else _PEOPLE
        named = [given[field] for field in ONE_PERSON if given.get(field)]
        return named + [user_id for field in lists for user_id in given.get(field) or ()]
