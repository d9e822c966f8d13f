"""`tocsin export` gives a person all that is theirs, and nothing of anybody else."""

import json

import pytest
from msgspec import json as encoding

from tests.recovery.support import post, workspace_on
from tests.rules.test_changes import read
from tocsin.operations import export
from tocsin.recovery import trim as trimming
from tocsin.recovery.progress import Progress
from tocsin.schemas.facts import Notice, Origin
from tocsin.schemas.push import Content
from tocsin.testing import Kit, Stack

pytestmark = pytest.mark.timeout(300)

OWN, HANDED_ON, OTHERS = "a1" * 32, "b2" * 32, "c3" * 32


def exported(stack, user_id, workspace=None):
    found = stack.call(export.export_person(stack.settings, user_id, workspace, Progress()))
    return json.loads(encoding.encode(found))


def live(stack):
    stack.add_phone("bob", token=OWN)
    phone = {"platform": "ios", "provider": "apns", "token": HANDED_ON}
    stack.send("registration.upserted", user_id="bob", device_id="tablet", **phone)
    stack.send("registration.upserted", user_id="stranger-bob", device_id="their-tablet", **phone)
    mail = {"platform": "email", "provider": "email", "token": "bob@example.org"}
    stack.send("registration.upserted", user_id="bob", device_id="mail", **mail)
    stack.add_phone("bystander", token=OTHERS)
    stack.add_channel("general", "ann", "bob", "bystander")
    stack.add_channel("secret", "ann", "bystander")
    mute = {"scope": "author", "scope_id": "bob", "level": "mute"}
    stack.send("notification_pref.updated", user_id="bystander", **mute)
    post(stack, "hidden", "secret", mentions=["bob"], preview={"body": "secret words"})
    post(stack, "hello", mentions=["bob", "bystander"])
    stack.wait_for_outcome(outcome="sent", user_id="bob", message_id="hello")
    own = {"message_id": "mine", "channel_id": "general"}
    stack.send("message.created", author_id="bob", preview={"body": "own words"}, **own)
    stack.send("message.updated", preview={"body": "better words"}, **own)
    stack.send(
        "message.updated", message_id="hello", channel_id="general", preview={"body": "hers"}
    )
    for channel_id in "general", "secret":
        said = {"category": "news", "preview": {"body": f"{channel_id} news"}}
        stack.send("notification.requested", user_ids=["bob"], channel_id=channel_id, **said)
    stack.send("todo.created", user_id="bob", todo_id=[])
    stack.add_phone("gone")
    stack.send("user.erased", user_id="gone")


@pytest.mark.parametrize("shares", [False, True], ids=["apart", "shared accounts"])
def test_an_export_has_what_is_the_persons_and_no_more(kafka_service, shares):
    with Stack(kafka_service, None, {"notify.shared_accounts": shares}, mail=True) as stack:
        other, home = workspace_on(0), workspace_on(1)
        stack.workspace = other
        stack.send("todo.created", user_id="bob", todo_id="elsewhere")
        stack.workspace = home
        live(stack)
        stack.settle()
        stack.workers[0].stop()

        done = stack.run("export", "--user", "bob", "--workspace", home)
        assert done.returncode == 0, done.stderr
        found = json.loads(done.stdout)
        assert (found["format"], found["state"], found["dead_letters"]) == (1, "known", [0])
        [own] = found["workspaces"]
        held = (found["account"] if shares else own["rows"]["recipient"])["registrations"]
        assert [each["target"]["token"] for each in held[0]["row"]] == [OWN, "bob@example.org"]
        assert [each["channel_id"] for each in own["summary"]["channels"]] == ["general"]
        assert {"tokens", "user_grants", "journal"} <= own["rows"]["router"].keys()
        assert ("sent", "hello") in [
            (n["outcome"], n.get("message_id")) for n in own["notifications"]
        ]
        texts = [e["data"]["preview"]["body"] for e in own["events"] if "preview" in e["data"]]
        assert texts == ["own words", "better words"]
        assert [each["preview"]["body"] for each in own["feed"]] == ["general news", "hers"]
        foreign = HANDED_ON, OTHERS, "bystander", "stranger", "their-tablet", "elsewhere"
        foreign += "secret words", "secret news"
        assert "secret" not in json.dumps([own["summary"], own["feed"], own["rows"]])
        assert not [each for each in foreign if each in done.stdout]

        everywhere = exported(stack, "bob")
        assert [(w["workspace"], w["state"]) for w in everywhere["workspaces"]] == (
            sorted([(other, "known"), (home, "known")]) if shares else [("default", "unknown")]
        )
        gone = exported(stack, "gone", None if shares else home)
        assert (gone["state"], gone["account"]) == ("erased", None)
        assert [w.keys() for w in gone["workspaces"]] == [{"workspace", "state", "erased_at"}]
        unknown = stack.run("export", "--user", "nobody", "--workspace", home)
        assert (unknown.returncode, json.loads(unknown.stdout)["state"]) == (1, "unknown")
        assert "nothing is held about nobody" in unknown.stderr

        stack.call(trimming.trim(stack.settings, 0, Progress(), dry_run=False))
        trimmed = exported(stack, "bob", home)
        assert trimmed["history_begins"] and trimmed["account"] == found["account"]
        assert trimmed["workspaces"] == [own | {"events": []}]
        assert exported(stack, "gone", home)["state"] == "erased"


@pytest.mark.parametrize(
    ("channel_id", "is_shown"), [("open", True), (None, True), ("shut", False)]
)
def test_a_row_keeps_a_preview_only_while_its_channel_can_be_read(channel_id, is_shown):
    notice = Notice("mention", Origin("e", 0, 0), channel_id, content=Content(body="words"))
    assert ("words" in str(export._with_names({"a": (notice,)}, {"open"}))) == is_shown


@pytest.mark.parametrize(
    ("name", "fields", "is_shown"),
    [
        ("notification.requested", {}, True),
        ("notification.requested", {"channel_id": "c", "actor_id": "bob"}, True),
        ("notification.requested", {"channel_id": "c"}, False),
        ("notification.requested", {"except_ids": ["bob"]}, False),
        ("run.state_changed", {"channel_id": "c", "triggered_by": "bob"}, False),
    ],
)
def test_an_event_has_no_words_that_the_person_may_never_have_been_shown(name, fields, is_shown):
    data = {"preview": {"body": "words"}, "actions": [{"id": "a", "label": "words"}]}
    data |= {"user_ids": ["bob"], "category": "c", "collapse_key": "k"}
    data |= {"run_id": "r", "agent_id": "bot", "state": "waiting_input"}
    own = export._own_part(read(name, data | fields), 0, "bob", ())
    assert str(own).count("words") == 2 * is_shown


def test_a_reader_by_reference_gets_their_waiting_preview_and_no_other_members_name():
    kit = Kit()
    kit.add_phone("bob", payload_mode="full")
    kit.answer("apns", "retry")
    kit.send("channel.upserted", channel_id="general")
    kit.send("access.granted", scope="workspace", group_ids=["staff"], user_ids=["bystander"])
    for group_id in "staff", "former":
        kit.send("group.members_added", group_id=group_id, user_ids=["bob", "bystander"])
    kit.send("group.members_removed", group_id="former", user_ids=["bob", "bystander"])
    said = {"mentions": ["bob"], "preview": {"body": "words"}}
    kit.send("message.created", message_id="m", channel_id="general", author_id="ann", **said)
    router, state = kit._engine.states
    history = export._History()
    found = export._workspace(state, router.workspace("default"), "bob", history, kit._engine.now)
    assert "words" in str(found.rows["recipient"]["deliveries"])
    assert "former_links" in found.rows["recipient"] and "bystander" not in str(found)
