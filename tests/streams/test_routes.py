"""Slack, webhooks and Expo, through a real worker."""

from tests.recovery.support import person, post, run_json
from tocsin.testing import Stack

SETTINGS = {
    "expo.receipt_delay": "1s",
    "notify.badge_sync_min_interval": "0s",
    "log.level": "DEBUG",
}
TOKEN = "ExponentPushToken[bob]"


def test_each_route_delivers_and_slack_follows_its_message_through_a_restart(kafka_service):
    with Stack(kafka_service, None, SETTINGS, providers=["slack", "webhook", "expo"]) as stack:
        sandbox, full = stack.sandbox, {"payload_mode": "full"}
        stack.add_channel("general", "ann", "bob")
        stack.add_phone("bob", "slack", platform="slack", device_id="slack", token="U0BOB", **full)
        stack.add_phone("bob", "webhook", platform="sms", device_id="sms", token="+15550100")
        stack.add_phone("bob", "webhook", platform="webhook", device_id="teams", token="bob")
        stack.add_phone("bob", "expo", token=TOKEN, **full)

        def mention(name):
            post(stack, name, mentions=["bob"], preview={"body": f"{name} word"})
            stack.wait_until(lambda: len(stack.outcomes(outcome="sent", message_id=name)) > 2)
            stack.settle()

        def in_slack():
            return [each["text"] for each in sandbox.slack.messages("U0BOB")]

        sandbox.expo.uninstall(TOKEN)
        mention("first")
        assert [each["body"] for each in sandbox.expo.messages] == ["first word"]
        [change] = stack.wait_until(lambda: stack.changes)
        assert (change.type, change.data["token"]) == ("registration.disabled", TOKEN)
        stack.workers[0].stop()
        stack.start_worker()
        mention("second")
        assert in_slack() == ["second word"]
        stack.send("message.deleted", message_id="second", channel_id="general")
        stack.wait_until(lambda: not in_slack())
        stack.settle()

        hooks = [(each.token, each.kind) for each in sandbox.received if each.provider == "webhook"]
        assert sorted(hooks) == [
            *[("+15550100", "mention")] * 2,
            *[("bob", "mention")] * 2,
            ("bob", "sync"),
        ]
        held = [each for device in person(stack, "bob").devices for each in device.registrations]
        assert {each.provider for each in held if each.disabled} == {"expo"}
        assert len(stack.changes) == len(sandbox.expo.messages) == 1
        assert run_json(stack, "state", "verify")["different"] == 0
        private = (TOKEN, "U0BOB", "+15550100", "first word", stack.values["slack.token"])
        assert not [text for text in private for worker in stack.workers if text in worker.log]
