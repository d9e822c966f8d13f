"""Answering the queries about a person. Each one's handler is found by its signature."""

import sys
from dataclasses import dataclass

from msgspec.structs import replace

from tocsin.processors.handlers import handlers_in
from tocsin.processors.recipient.lookups import erased_at
from tocsin.processors.recipient.recipient import Recipient
from tocsin.processors.recipient.view import view_person
from tocsin.schemas.person import PersonView
from tocsin.schemas.queries import A, PersonQuery, ViewQuery
from tocsin.tables.tenant import Tenant


@dataclass(frozen=True)
class Asked:
    """What a handler may read. `now` is the wall clock, which can be ahead of the tenant's."""

    recipient: Recipient
    tenant: Tenant
    now: int


def answer(recipient: Recipient, query: PersonQuery[A], now: int) -> A:
    asked = Asked(recipient, recipient.state.workspace(query.workspace), now)
    found: A = _HANDLERS[type(query)](asked, query)
    return found


def view(asked: Asked, query: ViewQuery) -> PersonView:
    found = view_person(asked.recipient, query.workspace, query.user_id, asked.now)
    return replace(found, erased_at=erased_at(asked.tenant, query.user_id))


_HANDLERS = handlers_in(PersonQuery, sys.modules[__name__])
