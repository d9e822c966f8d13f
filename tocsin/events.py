"""The typed events that `tocsin.append` takes."""

from tocsin.schemas import events as _events
from tocsin.schemas.events import *  # noqa: F403

# Only Tocsin writes `question.planned` and `registration.disabled`.
__all__ = sorted(
    {model.__name__ for model in _events.CATALOGUE.values()}
    - {"QuestionPlanned", "RegistrationDisabled"}
    | {
        "Action",
        "CategoryDefaults",
        "EventData",
        "MailSchedule",
        "Preview",
        "QuietRule",
        "WebPushKeys",
    }
)
