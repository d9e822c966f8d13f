"""What an erasure means for other people's rows, and the mark that it leaves for a while."""

from msgspec.structs import replace

from tocsin.processors.recipient.fanout import before_recount
from tocsin.processors.recipient.preferences import set_preference
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.identity import author_mark
from tocsin.settings.gateway import ISSUER_SKEW
from tocsin.tables.common import Erasure
from tocsin.tables.people import Delivery
from tocsin.tables.tenant import Tenant


def author_erased(step: Step, fact: facts.AuthorErased) -> None:
    tenant = step.tenant
    mark = author_mark(tenant.id, fact.user_id)
    until = step.appended_at + step.settings.gateway.max_token_lifetime + ISSUER_SKEW
    for number in sorted(tenant.unfinished):
        waiting = tenant.slices[number]
        if waiting.job.notice.author == mark:
            job = replace(waiting.job, notice=_bare(waiting.job.notice))
            tenant.slices[number] = replace(waiting, job=job)
    for thread_id in tenant.previewed_threads.of(str(mark)):
        tenant.threads[thread_id] = tenant.threads[thread_id].without_preview()
    for number, user_id in tenant.previewed_deliveries.of(str(mark)).items():
        delivery = tenant.deliveries[user_id][number]
        tenant.deliveries[user_id, number] = replace(delivery, notice=_bare(delivery.notice))
    tenant.erasures[str(mark)] = Erasure(step.appended_at, until, tenant.counters.row.serial)
    for user_id in tenant.author_preferences.of(str(mark)):
        before_recount(step, user_id)
        set_preference(step, user_id, f"author:{fact.user_id}", None)


def without_erased_preview(tenant: Tenant, number: int, delivery: Delivery) -> Delivery:
    """For one that a sink holds. An index of those would cost every push."""
    erasures = tenant.erasures
    erasure = None if erasures.is_unused else erasures.get(str(delivery.notice.author))
    if erasure is None or number > erasure.serial:
        return delivery
    return replace(delivery, notice=_bare(delivery.notice))


def erased_at(tenant: Tenant, user_id: str) -> int | None:
    """Known for as long as a token from before it can be valid."""
    erasure = tenant.erasures.get(str(author_mark(tenant.id, user_id)))
    return None if erasure is None else erasure.at


def _bare(notice: facts.Notice) -> facts.Notice:
    return replace(notice, content=None, author_id=None)
