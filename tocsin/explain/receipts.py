"""What a person's devices have reported of their notifications."""

from tocsin.explain.model import Cause, Step, Story
from tocsin.explain.words import clock, instant_of, joined, reference
from tocsin.schemas.envelope import Event
from tocsin.schemas.events import NotificationAcknowledged
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import LIVE

MAX_NOTIFICATIONS = 2000
MAX_RECEIPTS_OF_ONE = 100


class Receipts:
    def __init__(self, user_id: str) -> None:
        self._user_id = user_id
        # By `nid`, then by device and state: the first report.
        self._found: dict[str, dict[tuple[str, str], Event]] = {}

    def note(self, event: Event) -> None:
        data = event.data
        if not isinstance(data, NotificationAcknowledged) or data.user_id != self._user_id:
            return
        if state := data.receipt(event.source):
            own = self._found.setdefault(data.nid, {})
            if len(own) < MAX_RECEIPTS_OF_ONE:
                own.setdefault((data.device_id, state), event)
            if len(self._found) > MAX_NOTIFICATIONS:
                del self._found[next(iter(self._found))]

    def add_to(self, story: Story) -> Story:
        """Each as a last step of its device's delivery, or else of the live one."""
        for nid in dict.fromkeys(each.nid or "" for each in story.deliveries):
            routes = {d.device_id or d.route: d for d in story.deliveries if d.nid == nid}
            for (device_id, state), event in self._found.get(nid, {}).items():
                if delivery := routes.get(device_id) or routes.get(LIVE):
                    time, text = format_instant(event.time), f"{state.title()} on {device_id}"
                    cause = Cause(f"{text}.", reference(event))
                    delivery.steps.append(
                        Step(time=time, outcome=state, text=cause.text, cause=cause)
                    )
                    if nid == story.nid:
                        when = clock(event.time, instant_of(story.time))
                        story.cause = joined(story.cause, Cause(f"{text} at {when}."))
        return story
