"""Short stories with the answer that each must get, from a file and from the broker alike."""

from dataclasses import dataclass

from tocsin.schemas.time import HOUR, format_instant
from tocsin.testing.scenario import Scenario

SETTINGS = {"notify.coalesce_window": "1s", "notify.mobile_delay": "1s", "rate_limit.max": 2}
SECRET = "the-text-of-a-preview"
CASES = {}


class Script(Scenario):
    """Bob has a phone, and reads general with Ann. All events have one time."""

    def __init__(self, workspace, now):
        super().__init__()
        self.workspace, self.now, self.events = workspace, now, []
        self.add_channel("general", "ann", "bob", space_id="hq")
        self.token = self.add_phone("bob", payload_mode="full")

    def send(self, event, /, **fields):
        self.events.append(self.event(event, **fields))
        return str(self.events[-1]["id"])

    def post(self, message_id="m", **fields):
        defaults = {"channel_id": "general", "author_id": "ann", "preview": {"body": SECRET}}
        return self.send("message.created", message_id=message_id, **defaults | fields)

    def mention(self, message_id="m", **fields):
        return self.post(message_id, mentions=["bob"], **fields)

    def bob(self, event_type, **fields):
        return self.send(event_type, user_id="bob", **fields)

    def prefer(self, scope, scope_id, **fields):
        return self.bob("notification_pref.updated", scope=scope, scope_id=scope_id, **fields)

    def hold(self):
        start, end = (self.time(hours)[11:16] for hours in (-2, 2))
        return self.bob("quiet_hours.updated", rules=[{"start": start, "end": end, "mode": "hold"}])

    def release(self):
        self.bob("quiet_hours.updated", rules=[])

    def run(self, state, **fields):
        run = {"run_id": "r1", "channel_id": "general", "agent_id": "bot"}
        return self.send("run.state_changed", state=state, **run | fields)

    def time(self, hours):
        return format_instant(self.now + round(hours * HOUR))

    def _clock(self):
        return self.now

    def _append(self, workspace, raw):
        raise NotImplementedError

    def _outcomes(self):
        raise NotImplementedError


@dataclass
class Expect:
    outcome: str
    reason: str | None
    words: str
    event_id: str | None = None
    about: tuple[str, str] = ("message", "m")
    user_id: str = "bob"

    def check(self, answer):
        assert (answer.outcome, answer.reason) == (self.outcome, self.reason), answer.summary
        assert self.words in answer.summary
        assert (answer.cause.event and answer.cause.event.id) == self.event_id, answer.summary


def skipped(*arguments, **more):
    return Expect("skipped", *arguments, **more)


def case(function):
    CASES[function.__name__] = function
    return function


@case
def mentioned(s):
    s.mention()
    return Expect("sent", None, "Notified: mention. ann mentioned bob. Sent to bob-phone at")


@case
def following(s):
    own = s.post("first", thread_id="t", author_id="bob")
    s.post(thread_id="t")
    return Expect("sent", None, "bob follows the thread", own)


@case
def outside_the_rollout(s):
    off = s.send("rollout.updated", percent=0)
    s.mention()
    s.send("rollout.updated", percent=100)
    return skipped("disabled", "outside the rollout of 0%", off)


@case
def never_had_access(s):
    s.add_channel("secret", "ann", kind="private")
    s.mention(channel_id="secret")
    return skipped("no_access", "The channel secret is private, and bob has no grant on it.")


@case
def left_the_group(s):
    s.add_channel("ops", "ann")
    s.send("group.members_added", group_id="oncall", user_ids=["bob", "cy"])
    s.send("access.granted", scope="channel", scope_id="ops", group_ids=["oncall"])
    left = s.send("group.members_removed", group_id="oncall", user_ids=["bob"])
    s.send("access.revoked", scope="channel", scope_id="ops", group_ids=["oncall"])
    s.mention(channel_id="ops")
    return skipped("no_access", "bob left the group oncall", left)


@case
def revoked_while_held(s):
    s.hold()
    s.mention()
    revoked = s.send("access.revoked", scope="channel", scope_id="general", user_ids=["bob"])
    return skipped("no_access", "access to general was revoked", revoked)


@case
def deactivated(s):
    off = s.bob("user.upserted", active=False)
    s.bob("user.upserted", active=False, time_zone="Asia/Tokyo")
    s.bob("todo.created", todo_id="t1")
    return skipped("no_access", "bob is deactivated", off, about=("todo", "t1"))


@case
def joined_later(s):
    s.add_channel("ops", "ann")
    s.mention(channel_id="ops")
    joined = s.send("access.granted", scope="channel", scope_id="ops", user_ids=["bob"])
    return skipped("no_access", "Access came only afterwards", joined)


@case
def too_old(s):
    s.mention(time=s.time(-3))
    return skipped("expired", "The event was 3h")


@case
def past_its_deadline(s):
    asked = s.send("notification.requested", user_ids=["bob"], category="x", expires_at=s.time(-1))
    return skipped("expired", "It was set to expire at", asked, about=("event", asked))


@case
def quiet_for_ever(s):
    rules = [{"start": "00:00", "end": "00:00", "mode": "hold"}]
    quiet = s.bob("quiet_hours.updated", rules=rules)
    s.mention()
    return skipped("expired", "more than 8 days", quiet)


@case
def muted_space(s):
    muted = s.prefer("space", "hq", level="mute")
    s.prefer("channel", "other", level="mute")
    s.mention()
    s.prefer("space", "hq", level="all")
    return skipped("preference", "Not notified: preference. The space hq is muted, by event", muted)


@case
def muted_for_an_hour(s):
    muted = s.prefer("thread", "general", level="all", muted_until=s.time(1))
    s.post()
    return skipped("preference", "The thread general is muted until", muted)


@case
def plain_message_at_the_default_level(s):
    s.post()
    return skipped("preference", "the default level, mentions (notify.default_level). The message")


@case
def muted_by_the_channel(s):
    muted = s.send("channel.upserted", channel_id="general", default_level="mute")
    s.send("channel.upserted", channel_id="general", default_level="mute", space_id="moved")
    s.mention()
    return skipped("preference", "The default level of general is mute", muted)


@case
def admin_switched_off(s):
    off = s.bob("settings.updated", admin_enabled=False)
    reminder = s.send("access.expiring", user_ids=["bob"], target_id="g")
    return skipped("preference", "admin notifications turned off", off, about=("event", reminder))


@case
def muted_category(s):
    muted = s.prefer("category", "todo", level="mute")
    s.bob("todo.created", todo_id="t1")
    return skipped("opted_out", "The category todo is muted", muted, about=("todo", "t1"))


@case
def read_while_held(s):
    s.hold()
    s.mention()
    read = s.bob("read_state.updated", thread_id="general")
    s.release()
    return skipped("read", "bob had already read it", read)


@case
def below_the_floor(s):
    floor = s.send("thread.updated", thread_id="general", channel_id="general", unread_floor_seq=9)
    s.mention(seq=4)
    return skipped("read", "Nothing up to seq 9", floor)


@case
def in_focus(s):
    s.bob("presence.updated", device_id="tablet", platform="ios", focus=["elsewhere"])
    looking = s.bob("presence.updated", device_id="laptop", platform="macos", focus=["general"])
    s.mention()
    return skipped("active_in_thread", "laptop had general in focus", looking)


@case
def no_device(s):
    s.post(author_id="bob", mentions=["ann"])
    return skipped("no_registration", "ann has registered no device", user_id="ann")


@case
def logged_out(s):
    gone = s.bob("registration.removed", provider="apns", token=s.token)
    s.mention()
    return skipped("no_registration", "was removed (a logout)", gone)


@case
def phone_changed_hands(s):
    s.add_phone("cy", token=s.token)
    moved = s.events[-1]["id"]
    s.mention()
    return skipped("no_registration", "token of bob-phone now belongs to cy", moved)


@case
def device_not_approved(s):
    pending = s.bob("device.pending", device_id="bob-phone")
    s.mention()
    return skipped("no_registration", "The device bob-phone awaits approval", pending)


@case
def over_the_rate_limit(s):
    for number in range(3):
        s.bob("todo.created", todo_id=number)
    return skipped("rate_limited", "the limit of 2 in 1h", about=("todo", "2"))


@case
def deleted_while_held(s):
    s.hold()
    s.mention()
    deleted = s.send("message.deleted", message_id="m", channel_id="general")
    s.release()
    return skipped("deleted", "The message was deleted", deleted)


@case
def resolved_while_held(s):
    s.hold()
    s.bob("todo.created", todo_id="t1")
    done = s.bob("todo.resolved", todo_id="t1")
    s.release()
    return skipped("resolved", "The to-do t1 was resolved", done, about=("todo", "t1"))


@case
def answered_while_held(s):
    s.hold()
    asked = s.run("waiting_input", triggered_by="bob")
    moved_on = s.run("running")
    s.release()
    return skipped("resolved", "r1 no longer waited for input", moved_on, about=("event", asked))


@case
def answered_by_somebody_else(s):
    question = {"collapse_key": "k", "actions": [{"id": "yes", "label": "Yes"}]}
    s.send("notification.requested", user_ids=["ann", "bob"], category="deploys", **question)
    answer = s.send("notification.answered", user_id="ann", collapse_key="k", action_id="no")
    return Expect("none", "not_addressed", "It is an answer of ann", about=("event", answer))


@case
def collected_with_later_requests(s):
    like = {"user_ids": ["bob"], "category": "likes", "collapse_key": "k", "channel_id": "general"}
    _, second, _ = (s.send("notification.requested", actor_id=name, **like) for name in "xyz")
    return Expect("sent", None, "Collected, then sent", about=("event", second))


@case
def known_only_as_an_agent(s):
    s.run("running")
    request = s.send("notification.requested", audience="everyone", category="news")
    return skipped("no_registration", "bot has", about=("event", request), user_id="bot")


@case
def superseded(s):
    s.hold()
    s.mention()
    newer = s.mention("newer")
    s.release()
    return skipped("superseded", "A newer push to bob-phone took its place", newer)


@case
def still_held(s):
    quiet = s.hold()
    s.mention()
    return Expect("deferred", None, "bob has quiet hours from", quiet)


@case
def collected_then_sent(s):
    level = s.prefer("channel", "general", level="all")
    for message_id in ("opens", "first", "m", "last"):
        s.post(message_id)
    return Expect("sent", None, "Collected, then sent to bob-phone", level)


@case
def collected_then_read(s):
    s.prefer("channel", "general", level="all")
    for message_id in ("opens", "first", "m"):
        s.post(message_id)
    read = s.bob("read_state.updated", thread_id="general")
    return skipped("read", "bob had already read it", read)


@case
def collected_then_revoked(s):
    s.prefer("channel", "general", level="all")
    s.post("opens")
    s.post()
    revoked = s.send("access.revoked", scope="channel", scope_id="general", user_ids=["bob"])
    return skipped("no_access", "its window was dropped", revoked)


@case
def paused(s):
    pause = s.bob("settings.updated", paused_until=s.time(1))
    s.mention()
    return skipped("paused", "bob has paused all notifications until", pause)


@case
def muted_author(s):
    muted = s.prefer("author", "ann", level="mute")
    s.mention()
    return skipped("preference", "The author ann is muted", muted)


@case
def ignoring_mention_all(s):
    ignores = s.bob("settings.updated", ignore_mention_all=True)
    s.post(mention_all=True)
    return skipped("preference", "bob ignores mentions of everybody", ignores)


@case
def level_that_outlasts_a_timed_mute(s):
    level = s.prefer("channel", "general", level="all")
    s.prefer("channel", "general", muted_until=s.time(-1))
    s.post()
    return Expect("sent", None, "The channel general is set to all", level)


@case
def muted_route(s):
    muted = s.bob("settings.updated", routes={"mobile": "mute"})
    s.mention()
    return skipped("preference", "For bob, the route mobile is muted", muted)


def only_by_mail(s):
    s.bob("registration.removed", provider="apns", token=s.token)
    return s.add_address("bob")


@case
def plain_message_not_mailed(s):
    only_by_mail(s)
    s.prefer("channel", "general", level="all")
    s.post()
    return skipped("preference", "By default, the route email is set to mentions")


@case
def unsubscribed(s):
    address = {"provider": "email", "token": only_by_mail(s)}
    click = s.bob("registration.disabled", reason="unsubscribed", since=s.time(0), **address)
    s.add_address("bob")
    s.mention()
    return skipped("no_registration", "bob unsubscribed the address of bob-mail", click)


@case
def unsubscribed_by_a_link(s):
    click = s.bob("registration.unsubscribed", provider="email", token=only_by_mail(s))
    s.mention()
    return skipped("no_registration", "bob unsubscribed the address of bob-mail", click)


@case
def unsubscribed_from_a_category(s):
    address = {"provider": "email", "token": only_by_mail(s)}
    click = s.bob("registration.unsubscribed", category="mention", **address)
    s.mention()
    return skipped("preference", "For the category mention, the route email is muted", click)


@case
def route_muted_for_a_category_while_held(s):
    s.hold()
    s.bob("todo.created", todo_id="t1")
    muted = s.prefer("category", "todo", routes={"mobile": "mute"})
    s.release()
    return skipped("preference", "category todo, the route mobile", muted, about=("todo", "t1"))


@case
def group_dm_at_mentions(s):
    s.send("channel.upserted", channel_id="trio", kind="dm", participants=["ann", "bob", "cy"])
    level = s.prefer("channel", "trio", level="mentions")
    s.post(channel_id="trio")
    return skipped("preference", "The channel trio is set to mentions", level)


@case
def mentioned_by_an_edit(s):
    s.post(thread_id="t")
    s.send("message.updated", message_id="m", channel_id="general", mentions=["bob"])
    return Expect("sent", None, "Notified: mention. An edit mentioned bob.")


@case
def mention_edited_out_while_held(s):
    s.hold()
    s.mention()
    edit = s.send("message.updated", message_id="m", channel_id="general", mentions=[])
    s.release()
    return skipped("withdrawn", "An edit took the mention of bob out", edit)


@case
def deleted_before_it_came(s):
    deleted = s.send("message.deleted", message_id="m", channel_id="general")
    s.mention(thread_id="t")
    return skipped("deleted", "The message was deleted", deleted)


@case
def moved_while_held(s):
    s.add_channel("secret", "ann", kind="private")
    s.hold()
    s.mention(thread_id="t")
    moved = s.send("thread.moved", thread_id="t", channel_id="secret")
    return skipped("no_access", "The thread t moved to secret", moved)


@case
def collected_then_moved(s):
    s.add_channel("secret", "ann", kind="private")
    s.prefer("channel", "general", level="all")
    s.post("opens", thread_id="t")
    s.post(thread_id="t")
    moved = s.send("thread.moved", thread_id="t", channel_id="secret")
    return skipped("no_access", "Its thread moved to secret", moved)


@case
def planned_then_cancelled(s):
    request = {"user_ids": ["bob"], "collapse_key": "k"}
    asked = s.send("notification.requested", category="x", not_before=s.time(1), **request)
    cancelled = s.send("notification.cancelled", **request)
    return skipped("withdrawn", "It was cancelled", cancelled, about=("event", asked))


@case
def planned_then_erased(s):
    asked = s.send("notification.requested", user_ids=["bob"], category="x", not_before=s.time(1))
    s.bob("user.erased")
    return Expect("none", "unknown_person", 'no person "bob": no event', about=("event", asked))


@case
def mentioned_after_an_erasure(s):
    s.bob("user.erased")
    s.send("access.revoked", scope="workspace", user_ids=["bob"])
    s.mention()
    return Expect("none", "unknown_person", "or they were erased")


@case
def erased_and_back(s):
    s.mention()
    s.bob("user.erased")
    s.add_channel("general", "bob")
    return Expect("none", "unknown_person", '"bob" at that time')


@case
def mistyped_person(s):
    s.mention()
    return Expect("none", "unknown_person", '"bob " (with white space', user_id="bob ")


@case
def own_message(s):
    s.mention("earlier")
    s.post(author_id="bob")
    return Expect("none", "author", "bob wrote it")


@case
def silent(s):
    s.mention(silent=True)
    return Expect("none", "silent", "The message is silent")


@case
def imported(s):
    s.mention(origin="import")
    return Expect("none", "silent", "origin import")


@case
def backfilled(s):
    s.mention(backfill=True)
    return Expect("none", "backfill", "backfill")


@case
def held_by_a_run(s):
    s.prefer("channel", "general", level="all")
    running = s.run("running", triggered_by="ann")
    s.post(author_id="bot", origin="agent")
    s.post("last", author_id="bot", origin="agent")
    s.run("completed")
    return Expect("none", "held_by_run", "bot's run r1 was running", running)


@case
def told_at_the_end_of_a_run(s):
    s.run("running", triggered_by="bob")
    s.post(author_id="bot", origin="agent")
    s.run("completed")
    return Expect("sent", None, "Notified: run_done. bob started the run r1")


@case
def joined_during_a_run(s):
    s.run("running", triggered_by="ann")
    s.post(author_id="bot", origin="agent")
    joined = s.send("access.granted", scope="space", scope_id="hq", user_ids=["cy"])
    end = s.run("completed")
    return skipped("no_access", "only after the run's last", joined, ("event", end), "cy")


@case
def event_id_used_twice(s):
    s.mention(id=s.send("user.upserted", user_id="somebody"))
    return Expect("none", "duplicate", "An earlier event had the same source and the same ID")


@case
def message_id_used_twice(s):
    s.post()
    again = s.mention()
    return Expect("none", "duplicate", "general already had a message m", about=("event", again))


@case
def retried_by_its_producer(s):
    s.mention(id=s.mention())
    return Expect("sent", None, "ann mentioned bob")


@case
def in_an_unknown_channel(s):
    refused = s.mention(channel_id="nowhere")
    return Expect("none", "dead_letter", "data.channel_id: channel 'nowhere' is unknown", refused)


@case
def in_another_channels_thread(s):
    s.add_channel("ops", "ann")
    s.post("first", channel_id="ops", thread_id="t")
    refused = s.post(thread_id="t")
    return Expect("none", "dead_letter", "belongs to channel 'ops'", refused)


@case
def malformed(s):
    refused = s.post(mentions="bob")
    return Expect("none", "dead_letter", "data.mentions: must be a list", refused)


@case
def for_somebody_else(s):
    s.send("todo.created", user_id="ann", todo_id="t1")
    return Expect("none", "not_addressed", "It is for ann", about=("todo", "t1"))


@case
def unknown_message(s):
    s.mention("other")
    return Expect("none", "unknown_id", "has no message m in its log")


@case
def integer_ids(s):
    s.add_channel(7, 42)
    muted = s.send(
        "notification_pref.updated", user_id=42, scope="channel", scope_id=7, level="mute"
    )
    s.send("MESSAGE.CREATED", message_id=1001, channel_id=7, author_id=4, mentions=[42])
    return skipped("preference", "The channel 7 is muted", muted, ("message", "1001"), "42")


@case
def ids_that_json_escapes(s):
    who, message_id = 'zo\u00eb "\\/\U0001f514', "m/\u00e9\n"
    s.add_channel("caf\u00e9", who)
    s.post(message_id, channel_id="caf\u00e9", mentions=[who])
    return skipped("no_registration", "no device", about=("message", message_id), user_id=who)
