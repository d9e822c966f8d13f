"""The providers behind the real broker."""

from tests.streams.helpers import outcome, pushes


def test_apns_hangs_while_fcm_keeps_flowing_and_then_recovers_with_nothing_lost(stack):
    # More than APNs may have in flight, so that its queue fills too.
    people = [f"u{number}" for number in range(300)]
    stack.publish(
        stack.event(
            "registration.upserted",
            user_id=person,
            device_id=provider,
            platform=platform,
            provider=provider,
            token=f"{number:064x}",
        )
        for number, person in enumerate(people)
        for provider, platform in (("apns", "ios"), ("fcm", "android"))
    )

    def told(route, name):
        sent = stack.outcomes(
            workspace=stack.workspace, outcome="sent", route=route, target_id=name
        )
        return sorted(each.user_id for each in sent)

    stack.sandbox.hang("apns")
    for name in ("first", "second"):
        stack.publish(stack.event("todo.created", user_id=u, todo_id=name) for u in people)
        stack.wait_until(lambda name=name: told("fcm", name) == sorted(people))
    assert told("apns", "first") == []

    stack.sandbox.restore()
    stack.wait_until(lambda: told("apns", "first") == told("apns", "second") == sorted(people), 120)


def test_web_push_arrives_in_full_and_nothing_secret_is_logged(stack):
    subscription = stack.sandbox.subscription()
    keys = {"p256dh": subscription.p256dh, "auth": subscription.auth}
    full = {"payload_mode": "full"}
    stack.add_phone(
        "bob", "webpush", token=subscription.endpoint, platform="web", keys=keys, **full
    )
    failing = stack.add_phone("bob", device_id="old", **full)
    stack.sandbox.answer("apns", "program_error", token=failing)
    stack.send("todo.created", user_id="bob", todo_id="t1", preview={"body": "a private word"})
    stack.send("registration.upserted", user_id="bob", token=failing)  # a dead letter

    outcome(stack, outcome="sent", route="webpush")
    outcome(stack, outcome="failed", reason="program_error")
    (push,) = [push for push in stack.sandbox.received if push.provider == "webpush"]
    assert push.payload["body"] == "a private word"
    stack.settle()
    for secret in (subscription.endpoint, *keys.values(), failing, "a private word"):
        assert secret not in stack.workers[0].log
    assert pushes(stack, failing) == []
