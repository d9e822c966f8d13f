"""The sandbox phone and the mailbox that the playground gives each person."""

from collections import deque
from dataclasses import dataclass, field
from hashlib import sha256

from cachetools import LRUCache

from tocsin.dev.engine import LocalEngine
from tocsin.processors.recipient import Outputs
from tocsin.schemas.events import RegistrationUpserted
from tocsin.schemas.own_events import own_event
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import EMAIL
from tocsin.testing.sandbox import Phone, Sandbox

MAX_PEOPLE = 100
MAX_SHOWN = 20

_SOURCE = "tocsin/playground"
_PHONE, _MAILBOX = "playground-phone", "playground-mail"
# The most sandbox records to keep. They would otherwise grow for as long as the process runs.
_MAX_RECEIVED = 10_000


@dataclass
class _Devices:
    phone: Phone | None
    address: str | None
    mails: deque[dict[str, object]] = field(default_factory=lambda: deque(maxlen=MAX_SHOWN))


class Devices:
    """The playground's devices. None is made for a provider that has real credentials."""

    def __init__(self, engine: LocalEngine, sandbox: Sandbox) -> None:
        self._engine, self._sandbox = engine, sandbox
        settings = engine.settings
        self._has_phones = settings.apns.production_url == sandbox.settings["apns.production_url"]
        self._has_mail = str(settings.email.ca_file) == sandbox.mail.settings["email.ca_file"]
        self._people = LRUCache[tuple[str, str], _Devices](MAX_PEOPLE)
        engine.listeners.append(self._note_mails)

    def equip(self, workspace: str, user_id: str) -> None:
        if (workspace, user_id) in self._people:
            return
        name = sha256(f"{workspace}\0{user_id}".encode()).hexdigest()
        phone, address, registrations = None, None, []
        if self._has_phones:
            phone = self._sandbox.phone("ios", payload_mode="full")
            registrations.append(phone.registration | {"device_id": _PHONE})
        if self._has_mail:
            address = f"{name[:12]}@playground.example"
            mailbox = {"platform": EMAIL, "provider": EMAIL, "token": address}
            registrations.append(mailbox | {"device_id": _MAILBOX, "payload_mode": "full"})
        self._engine.append(
            own_event(_SOURCE, workspace, RegistrationUpserted, each | {"user_id": user_id})[1]
            for each in registrations
        )
        self._people[workspace, user_id] = _Devices(phone, address)

    def screens(self, workspace: str, user_id: str) -> dict[str, object]:
        """What the person's phone and mailbox show, newest first."""
        self.equip(workspace, user_id)
        own = self._people[workspace, user_id]
        phone = own.phone and {
            "badge": own.phone.badge,
            "notifications": own.phone.notifications[: -MAX_SHOWN - 1 : -1],
        }
        return {"phone": phone, "mails": list(own.mails) if own.address else None}

    def _note_mails(self, outputs: Outputs) -> None:
        """Record each sent mail. Its outcomes come together, just after the sandbox takes it."""
        nids: dict[tuple[str, str], list[str | None]] = {}
        for each in outputs.outcomes:
            if (each.outcome, each.device_id) == ("sent", _MAILBOX):
                nids.setdefault((each.workspace, each.user_id or ""), []).append(each.nid)
        received = self._sandbox.mail.received
        for person in nids.keys() & self._people.keys():
            own = self._people[person]
            if mail := next((m for m in reversed(received) if m.address == own.address), None):
                shown = {"subject": mail.subject, "text": mail.text, "html": mail.html}
                time = format_instant(mail.time)
                own.mails.appendleft(shown | {"time": time, "nids": nids[person]})
        del received[:-_MAX_RECEIVED], self._sandbox.received[:-_MAX_RECEIVED]
