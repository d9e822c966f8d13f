"""Answering the queries about a person. Each one's handler is found by its signature."""

import sys
from dataclasses import dataclass

from msgspec.structs import replace

from tocsin.processors.handlers import handlers_in
from tocsin.processors.recipient import category_view, feed_view
from tocsin.processors.recipient.badge import total_badge_of
from tocsin.processors.recipient.lookups import erased_at
from tocsin.processors.recipient.recipient import Recipient
from tocsin.processors.recipient.view import view_person
from tocsin.schemas.feed import FeedCounts, FeedPage, Settled
from tocsin.schemas.person import MailChoices, PersonView, Standing
from tocsin.schemas.queries import (
    A,
    CountsQuery,
    FeedQuery,
    MailQuery,
    PersonQuery,
    SettledQuery,
    StandingQuery,
    ViewQuery,
)
from tocsin.tables.tenant import Tenant


@dataclass(frozen=True)
class Asked:
    """What a handler may read. `now` is the wall clock, which may be ahead of `tenant.clock`."""

    recipient: Recipient
    tenant: Tenant
    now: int


def answer(recipient: Recipient, query: PersonQuery[A], now: int) -> A:
    asked = Asked(recipient, recipient.state.workspace(query.workspace), now)
    found: A = _HANDLERS[type(query)](asked, query)
    return found


def view(asked: Asked, query: ViewQuery) -> PersonView:
    who = query.workspace, query.user_id
    found = view_person(asked.recipient, *who, asked.now, query.lists)
    if not query.with_feed:
        return found
    page = feed_page(asked, FeedQuery(query.workspace, query.user_id))
    for entry in page.entries:
        entry.preview = entry.routing = entry.actions = None
    return replace(found, feed=page)


def standing(asked: Asked, query: StandingQuery) -> Standing:
    tenant, user_id = asked.tenant, query.user_id
    states = dict(tenant.account.devices[user_id].states)
    return Standing(tenant.profiles[user_id].reachable, states, erased_at(tenant, user_id))


def mail_choices(asked: Asked, query: MailQuery) -> MailChoices:
    moment = asked.recipient.moment(asked.tenant)
    return category_view.view_mail(moment, query.user_id, query.fingerprint, query.category)


def feed_page(asked: Asked, query: FeedQuery) -> FeedPage:
    moment = asked.recipient.moment(asked.tenant)
    return feed_view.page_of(moment, query.user_id, query.wanted, asked.recipient.as_of)


def feed_counts(asked: Asked, query: CountsQuery) -> FeedCounts:
    recipient, tenant, user_id = asked.recipient, asked.tenant, query.user_id
    own = feed_view.counts_of(recipient.moment(tenant), user_id)
    found = FeedCounts(unread=own.unread, unseen=own.unseen, badge=own.badge, as_of=recipient.as_of)
    found.total_badge = total_badge_of(recipient.moment(tenant), user_id)
    if tenant.shares and query.of_each_workspace:
        found.workspaces = {
            name: feed_view.counts_of(recipient.moment(recipient.state.workspace(name)), user_id)
            for name in sorted(tenant.workspaces_of(user_id))
        }
    return found


def settled(asked: Asked, query: SettledQuery) -> Settled:
    recent = asked.recipient.state.settled_events
    if (judged := recent.get(query.digest)) is None:
        return Settled(query.digest in recent)
    return Settled(
        True, judged.verdict, feed_view.view_answer(judged.reply) if judged.reply else None
    )


_HANDLERS = handlers_in(PersonQuery, sys.modules[__name__])
