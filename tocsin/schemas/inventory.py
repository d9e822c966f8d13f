"""The producer inventory: everything that may append, as `producers.toml` declares it."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from tocsin.schemas.errors import TocsinError, not_utf8
from tocsin.schemas.events import CATALOGUE, RunStateChanged
from tocsin.schemas.unknown import nearest_type

DEFAULT_FILE = Path("producers.toml")
# `notify = false` can make a message silent, but these types have no silent form.
_ALWAYS_NOTIFY = {RunStateChanged.type} | {
    name for name, model in CATALOGUE.items() if model.notifies not in (None, "mentions")
}


def _event_type(name: str) -> str:
    if name.lower() not in CATALOGUE:
        raise ValueError(f"{name} is not an event type: did you mean {nearest_type(name)}?")
    return name.lower()


def _function(name: str) -> str:
    if not re.fullmatch(r".+\.py:(<module>|\w+(\.\w+)*)", name):
        raise ValueError("must be a file and a function, such as app/chat.py:post")
    return name.removeprefix("./")


_Function = Annotated[str, AfterValidator(_function)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


class Producer(_Table):
    events: list[Annotated[str, AfterValidator(_event_type)]]
    # Who wakes the mirror after the commit.
    owner: Literal["store", "caller"]
    callers: dict[_Function, Annotated[int, Field(ge=1)]] = {}
    notify: bool = True
    reason: str = ""
    deferred: Annotated[str, Field(pattern=r"\S")] | None = None

    @model_validator(mode="after")
    def _explains_itself(self) -> Self:
        if not self.events and not self.deferred:
            raise ValueError("events must name at least one event type")
        if not self.notify and not self.reason.strip():
            raise ValueError("notify = false needs a reason")
        if not self.notify and (loud := [name for name in self.events if name in _ALWAYS_NOTIFY]):
            raise ValueError(f"notify = false cannot hold for {loud[0]}, which always notifies")
        return self


class Inventory(_Table):
    # The application's own functions around `append`. Their callers are the ones to declare.
    wrappers: list[_Function] = []
    producers: dict[str, Producer] = {}


def load_inventory(path: Path) -> Inventory:
    try:
        return Inventory.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise TocsinError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise TocsinError(f"{path}: {not_utf8(error)}") from None
    except tomllib.TOMLDecodeError as error:
        raise TocsinError(f"{path}: {error}") from None
    except ValidationError as error:
        # A misspelt key also causes a missing one. Report the misspelling, which helps more.
        fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key = ".".join(str(step) for step in fault["loc"] if step != "[key]")
    causes = {"extra_forbidden": "is not a known key", "missing": "is required"}
    cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
    raise TocsinError(f"{path}: {key}: {causes.get(fault['type'], cause)}")
