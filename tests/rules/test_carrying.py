"""What a cut-over hands from one generation to the next."""

import pytest
from msgspec import Raw

from tocsin.processors.recipient.carrying import is_left_over
from tocsin.schemas.facts import Carried
from tocsin.schemas.inbox import Routed
from tocsin.tables.tenant import Tenant
from tocsin.testing import Kit


@pytest.mark.parametrize("is_acknowledged", [False, True])
def test_the_wait_for_an_acknowledgement_goes_on(is_acknowledged):
    old, new = Kit(), Kit()
    old._engine.acknowledges_live, new._engine.acknowledges_live = False, True
    phone = {"user_id": "bob", "device_id": "bob-phone"}
    for kit in old, new:
        kit.add_phone("bob")
        kit.send("presence.updated", platform="ios", acks=True, **phone)
        kit.send("todo.created", user_id="bob", todo_id="t")
    [wait] = old._engine.recipients[0].state.workspace("default").deliveries["bob"].values()
    assert is_left_over(wait, old._engine.now)

    fact = Carried("bob", Raw(Tenant.deliveries.encode(wait)))
    new._engine.recipients[0].apply(Routed("default", 0, wait.notice.origin, fact))
    if is_acknowledged:
        new.send("notification.acknowledged", nid=wait.nid, **phone)
    new.run_out()
    assert [push.nid for push in new.received("bob-phone")] == [wait.nid] * (not is_acknowledged)
