"""Event types and fields that were accepted and had no effect: most are typing mistakes."""

from collections.abc import Iterator
from difflib import get_close_matches

from msgspec import Struct
from pydantic import BaseModel

from tocsin.schemas.envelope import Event
from tocsin.schemas.event_data import models_in
from tocsin.schemas.events import CATALOGUE

# How many different names are kept, by a worker and in the control topic.
MAX_UNKNOWN_NAMES = 100


class UnknownName(Struct, frozen=True, order=True, array_like=True):
    type: str
    # A path in `data`, such as `preview.titel`. Empty when the type itself is unknown.
    field: str = ""

    @property
    def nearest(self) -> str:
        if not self.field:
            return nearest_type(self.type)
        known = list(_paths(CATALOGUE[self.type])) if self.type in CATALOGUE else []
        return next(iter(get_close_matches(self.field.lower(), known, n=1, cutoff=0)), "")

    def __str__(self) -> str:
        name, nearest = self.field or self.type, self.nearest
        subject = f"the field {name} of {self.type}" if self.field else f"the type {name}"
        if nearest == name:
            cause = "its value is unusable, or it" if self.field else "it"
            return f"{subject} was ignored: {cause} came before an upgrade had rolled"
        return f"{subject} is unknown" + (f": the nearest is {nearest}" if nearest else "")


def nearest_type(name: str) -> str:
    return get_close_matches(name.lower(), CATALOGUE, n=1, cutoff=0)[0]


def unknown_names(event: Event) -> list[UnknownName]:
    fields = ("",) if event.data is None else event.ignored
    return [UnknownName(event.type, field) for field in fields]


def _paths(model: type[BaseModel], path: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield path + name
        for inner in models_in(field.annotation):
            yield from _paths(inner, f"{path}{name}.")
