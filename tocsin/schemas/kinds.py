"""The kinds of notification, and all that the rules and the providers know of each."""

from typing import Literal

from msgspec import Struct

from tocsin.schemas.vocabulary import Level, Urgency

Kind = Literal[
    "message",
    "mention",
    "dm",
    "run_done",
    "run_failed",
    "input_needed",
    "security",
    "admin",
    "sync",
    "todo",
    "custom",
    "summary",
]


class Traits(Struct, frozen=True):
    # Apps store the code, so it is never reused for another kind.
    code: int
    # What a device shows when there is no preview. A sync's text replaces a withdrawn notification.
    text: str
    # Explain's sentence for why the person is notified. It may use `who`, `thread` and `target`,
    # and for a message `author` and `mentioned`.
    why: str
    # The Web Push urgency, unless a request gives its own.
    urgency: Urgency = "high"
    # The strictest level that lets it through, where it has a thread.
    level: Level = "mentions"
    # The notification is about a message, so it ends once the message is read or deleted.
    chat: bool = False
    # An open window collects it, and any newer notification of its thread supersedes it.
    coalesces: bool = False
    # If a thread has several within a window, only the first makes a sound.
    bursts: bool = False
    # It shows nothing, so quiet hours do not concern it.
    silent: bool = False
    # Neither a pause nor a route's level stops it. Quiet hours silence it, but never hold it.
    essential: bool = False
    # It passes quiet hours and a pause for those who allow that, and is time-sensitive on iOS.
    interrupts: bool = False
    # It needs the person's `admin_enabled`.
    admin: bool = False
    # Its `target_id` is a to-do, which is also its slot. Resolving the to-do ends it.
    todo: bool = False
    # Its `target_id` is a run, whose notifications share one entry in the feed.
    run: bool = False
    # It has an entry in the feed.
    listed: bool = True
    # It breaks through if the person has set `breaks_through` for its author or actor.
    personal: bool = False
    # It is sent to an address at once, and is never grouped with other notifications.
    goes_alone: bool = False
    # It goes to an address only if its request or the person's preference says so.
    addressed_on_request: bool = False


KINDS: dict[Kind, Traits] = {
    "message": Traits(
        1,
        "New message",
        "{who} hears every message in {thread}",
        urgency="normal",
        level="all",
        chat=True,
        coalesces=True,
    ),
    "mention": Traits(
        2,
        "You were mentioned",
        "{author} mentioned {mentioned}",
        chat=True,
        bursts=True,
        personal=True,
    ),
    "dm": Traits(
        3,
        "New direct message",
        "{who} is a participant of the DM {thread}",
        chat=True,
        bursts=True,
        personal=True,
    ),
    "run_done": Traits(
        4, "A run has finished", "{who} started the run {target}, which completed", run=True
    ),
    "run_failed": Traits(
        5, "A run has failed", "{who} started the run {target}, which failed", run=True
    ),
    "input_needed": Traits(
        6,
        "Your input is needed",
        "{who} started the run {target}, which waits for input",
        level="mute",
        interrupts=True,
        run=True,
    ),
    "security": Traits(
        7,
        "A new device is waiting for approval",
        "The device {target} awaits approval",
        essential=True,
        goes_alone=True,
    ),
    "admin": Traits(
        8,
        "Access is about to expire",
        "Access to {target} is about to expire",
        urgency="normal",
        admin=True,
    ),
    "sync": Traits(
        9,
        "This notification was withdrawn",
        "What {who}'s phones should show has changed",
        urgency="normal",
        silent=True,
        listed=False,
    ),
    "todo": Traits(10, "You have a new to-do", "The to-do {target} is {who}'s", todo=True),
    "custom": Traits(
        11,
        "New notification",
        "The event names {who}",
        urgency="normal",
        goes_alone=True,
        addressed_on_request=True,
        personal=True,
    ),
    "summary": Traits(
        12,
        "You have more notifications",
        "{who} reached the rate limit",
        urgency="normal",
        listed=False,
    ),
}

# The name of each kind's text, in an app's strings and in a catalogue.
LOC_KEYS = {kind: f"TOCSIN_{kind.upper()}" for kind in KINDS}
# The label of each kind's own category, unless the settings or a catalogue give one.
KIND_LABELS = {
    "message": "Messages",
    "mention": "Mentions",
    "dm": "Direct messages",
    "run_done": "Finished runs",
    "run_failed": "Failed runs",
    "input_needed": "Questions",
    "security": "Security",
    "admin": "Expiring access",
    "todo": "To-dos",
    "summary": "More notifications",
}
