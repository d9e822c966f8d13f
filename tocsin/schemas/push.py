"""What a provider is given, and what it answers."""

import re

from msgspec import Struct
from msgspec.structs import replace

from tocsin.schemas.kinds import Kind
from tocsin.schemas.vocabulary import (
    ADDRESS_ROUTES,
    EMAIL,
    DisableReason,
    Environment,
    PayloadMode,
    ResultClass,
    TargetPlatform,
    Urgency,
)

# No provider carries more than 4 KB, and previews are copied into rows.
MAX_PREVIEW_CHARACTERS = 4096
# One server takes all mail, whatever a registration's app.
MAIL_SERVICE = (EMAIL, "smtp")

_HOST = re.compile(r"(?:\w+://)?([^/?]*)")


class Content(Struct, frozen=True, omit_defaults=True, gc=False):
    """An event's preview and routing keys."""

    title: str | None = None
    subtitle: str | None = None
    body: str | None = None
    url: str | None = None
    routing: dict[str, str | int | float | bool] | None = None
    # A push has no `template` or `args`, because its texts are already translated.
    template: str | None = None
    args: dict[str, str | int | float | bool] | None = None
    image: str | None = None

    def with_routing_of(self, old: "Content | None") -> "Content":
        """This content with the old routing keys, since an edit replaces only the preview."""
        return replace(self, routing=old.routing) if old else self

    def __repr__(self) -> str:
        return "Content(...)"


class Button(Struct, frozen=True, omit_defaults=True, gc=False):
    """An action, as a device shows it. A push in `id_only` mode has no label."""

    id: str
    label: str | None = None
    destructive: bool = False


class Target(Struct, frozen=True, array_like=True, gc=False):
    """Where a push goes. For Web Push, `token` is the endpoint, and for mail the address."""

    provider: str
    token: str
    platform: TargetPlatform
    app_id: str | None = None
    environment: Environment = "production"
    payload_mode: PayloadMode = "id_only"
    p256dh: str | None = None
    auth: str | None = None
    seal: str | None = None

    @property
    def service(self) -> tuple[str | None, ...]:
        """The unit that can fail on its own: an app's environment, or a browser vendor's host."""
        if self.provider == "webpush":
            return self.provider, _HOST.match(self.token)[1].lower()  # type: ignore[index]
        if self.platform == EMAIL:
            return MAIL_SERVICE
        return self.provider, self.app_id, self.platform if self.is_address else self.environment

    @property
    def is_address(self) -> bool:
        return self.platform in ADDRESS_ROUTES

    def __repr__(self) -> str:
        return f"Target({self.provider!r}, app_id={self.app_id!r})"


class Push(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One notification, as it stands right before an attempt. Instants are epoch microseconds."""

    nid: str
    kind: Kind
    workspace: str
    badge: int
    # With shared accounts: the sum of the person's badges in all workspaces.
    total_badge: int | None = None
    # Pushes of one workspace and slot replace each other: "thread:ID", "todo:ID",
    # "collapse:KEY" or "sync". None for a notification that stands alone.
    slot: str | None = None
    thread_id: str | None = None
    message_id: str | None = None
    target_id: str | None = None
    count: int = 1
    quiet: bool = False
    collapse_key: str | None = None
    urgency: Urgency | None = None
    expires_at: int | None = None
    # Only for registrations in `full` or `sealed` mode, as are `channel_id` and `author_id`.
    content: Content | None = None
    # Only a sync has these lists. Each is either complete or None.
    cleared: tuple[str, ...] | None = None
    cleared_todos: tuple[str, ...] | None = None
    # For a sync: the messages, requests and runs that are withdrawn. An empty list is None.
    cleared_messages: tuple[str, ...] | None = None
    cleared_keys: tuple[str, ...] | None = None
    cleared_runs: tuple[str, ...] | None = None
    # It grows with each change of the person's state.
    as_of: int = 0
    # The kind's generic text, if a catalogue has it in the person's language.
    text: str | None = None
    # The category of the request or to-do, or else the name of the kind.
    category: str | None = None
    channel_id: str | None = None
    author_id: str | None = None
    # For a sync to an iPhone or a browser: the one slot whose notification it replaces, if any.
    replaces: tuple[str, ...] = ()
    # True if nothing that is still unread was pushed after the replaced notification.
    replaces_newest: bool = False
    # For a sync to Android: everything that still counts in the badge, unless there is too much.
    unread: tuple[str, ...] | None = None
    open_todos: tuple[str, ...] | None = None
    # Only for mail. The other fields are then those of its newest item.
    mail: "Mail | None" = None
    user_id: str = ""
    # The `Answer.handle` of the push that this one replaces or takes back.
    handle: str | None = None
    # For a request with an actor: how many different actors its feed entry has.
    actor_count: int | None = None
    actions: tuple[Button, ...] | None = None
    question_id: str | None = None
    # From its category's settings.
    sound: str | None = None
    android_channel: str | None = None
    # For a sync, unless empty: the entries of requests that have been read or have ended.
    cleared_entries: tuple[str, ...] | None = None


class MailItem(Struct, frozen=True, gc=False):
    time: int
    push: Push
    # The category's label, in the person's language.
    label: str = ""
    # The thread that a request is about. A request's push has no `thread_id`.
    about: str | None = None


class Mail(Struct, frozen=True, gc=False):
    """Everything that is sent to an address in one attempt."""

    # A repeated mail has the same ID.
    id: str
    user_id: str
    # The newest items, oldest first. `more` counts those that are left out.
    items: tuple[MailItem, ...]
    more: int = 0
    locale: str = ""
    time_zone: str = "UTC"
    # The items' category, if they all share one and the person can unsubscribe from it.
    category: str | None = None


class Answer(Struct, frozen=True, omit_defaults=True, gc=False):
    """A provider's answer to one attempt."""

    result: ResultClass
    # With `disable`; token_invalid when absent.
    reason: DisableReason | None = None
    # The least pause before a retry, in seconds.
    retry_after: float | None = None
    # Since when the token has been invalid, in epoch microseconds, if the provider says.
    invalid_since: int | None = None
    # A text for people, such as "410 Unregistered". It is stored, so it must hold no token,
    # endpoint or free text.
    detail: str | None = None
    # With `disable` or `config_error`: the cause may be a bad registration or a wrong deployment.
    ambiguous: bool = False
    # With `accepted`, for an address: the provider's own name for the message that it shows.
    handle: str | None = None


class ProviderState(Struct, frozen=True, omit_defaults=True):
    """How one app and environment of a provider is doing. Instants are epoch microseconds."""

    provider: str
    app_id: str | None = None
    environment: str | None = None
    paused_since: int | None = None
    detail: str | None = None
    last_accepted: int | None = None
    # Every attempt since this instant had to be retried.
    failing_since: int | None = None
