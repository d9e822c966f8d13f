"""Catalogues, and the person's language."""

import json
import re
from pathlib import Path

import pytest

from tests.devices.support import dm
from tocsin.operations.doctor.local import check_catalogues
from tocsin.schemas.envelope import read_event
from tocsin.schemas.errors import InvalidEvent, SettingsError
from tocsin.schemas.push import Content
from tocsin.schemas.upcasting import FIRST_PARSER
from tocsin.settings import settings_from
from tocsin.streams.worker import Worker
from tocsin.testing import Kit
from tocsin.text import Catalogues, cut
from tocsin.text.message import Message

OWN = {"title": "own title", "body": "own body", "template": "invoice"}


@pytest.fixture
def kit(catalogues):
    kit = Kit({"text.catalogues": catalogues})
    kit.add_phone("bob", payload_mode="full")
    return kit


@pytest.mark.parametrize(
    ("locale", "preview", "texts"),
    [
        ("pl-PL", {"args": {"who": "Ann", "n": 5}}, ("Faktura od Ann", "5 pozycji")),
        ("PL_pl", {"args": {"who": "Ann", "n": "2"}}, ("Faktura od Ann", "2 pozycje")),
        ("pt-BR", {"args": {"who": "Ann"}}, ("Fatura de Ann", "own body")),
        ("pt", {"args": {"who": "Ann", "n": 1}}, ("Fatura de Ann", "own body")),
        ("da", {"args": {"who": "Ann", "n": 1}}, ("Invoice from Ann", "1 item")),
        (None, {"args": {"who": "{n} '{' #", "n": 2}}, ("Invoice from {n} '{' #", "2 items")),
        ("pl", {"args": {"who": "Ann"}}, ("own title", "own body")),
        ("pl", {"args": {"who": "Ann", "n": "many"}}, ("own title", "own body")),
        ("pl", {"args": {"who": ["Ann"], "n": 1}}, ("own title", "own body")),
        ("pl", {"template": "unknown"}, ("own title", "own body")),
        ("Polish, please", {"args": {"who": True, "n": 1}}, ("Invoice from true", "1 item")),
    ],
)
def test_a_preview_is_in_the_nearest_language_that_can_say_it(kit, locale, preview, texts):
    kit.send("user.upserted", user_id="bob", locale=locale)
    kit.send("presence.updated", user_id="bob", device_id="desk", platform="web", idle=True)
    dm(kit, "ann", preview=OWN | preview)
    for shown in kit.received("bob-phone")[0].content, kit.live("bob")[0].preview:
        assert (shown.title, shown.body) == texts


@pytest.mark.parametrize(("shared", "text"), [(True, "Nowe zadanie"), (False, None)])
def test_a_shared_account_has_one_language_in_every_workspace(catalogues, shared, text):
    kit = Kit({"text.catalogues": catalogues, "notify.shared_accounts": shared})
    for kit.workspace in ("joined-before", "home", "joined-after"):
        kit.add_phone("bob")
        if kit.workspace == "home":
            kit.send("user.upserted", user_id="bob", locale="pl")
    for kit.workspace in ("joined-before", "joined-after"):
        kit.send("todo.created", user_id="bob", todo_id="t")
        assert kit.received("bob-phone")[-1].text == text


def test_a_generic_text_has_its_count_and_a_flush_its_author(kit):
    kit.send("user.upserted", user_id="bob", locale="pl")
    kit.add_channel("general", "ann", "cy", "bob", default_level="all")
    for number, author in enumerate(["ann", "ann", "cy"]):
        kit.send("message.created", message_id=number, channel_id="general", author_id=author)
    kit.run_out()
    shown = [(push.text, push.author_id) for push in kit.received("bob-phone")]
    assert shown == [("Nowa wiadomość", "ann"), ("3 nowe", "cy")]


def test_a_long_argument_is_cut_and_spares_the_short_ones(kit):
    dm(kit, "ann", preview=OWN | {"args": {"who": "🇵🇱" * 9000, "n": 1}})
    content = kit.received("bob-phone")[0].content
    assert (content.title.replace("🇵🇱", ""), content.body) == ("Invoice from ", "1 item")


@pytest.mark.parametrize(
    ("pattern", "arguments", "text"),
    [
        ("l''{who} '{not}' it's", {"who": "a"}, "l'a {not} it's"),
        (
            "{g, select, 1 {{n, plural, =0 {none} other {# by {who}}}} other {x}}",
            {"g": 1, "n": 2, "who": "a"},
            "2 by a",
        ),
        ("{g, select, a {word} other {{who}}}", {"g": "a"}, None),
        ("{at, time, ::HHmm}", {"at": "2026-03-02T09:00:00Z"}, "18:00"),
        ("{at, date, long}", {"at": "2026-03-02T20:00:00Z"}, "March 3, 2026"),
        ("{at, date}", {"at": "soon"}, None),
        ("{at, date}", {"at": "9999-12-31T23:59:59Z"}, None),
    ],
)
def test_a_message_knows_its_arguments(pattern, arguments, text):
    assert Message(pattern, "en").render(arguments, "Asia/Tokyo") == text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("en.json", b"{", "not valid JSON: .*line 1"),
        ("en.json", b"[]", "must be an object"),
        ("en.json", b"\xff", "UTF-8"),
        ("english.json", {}, "BCP 47"),
        ("en.txt", {}, "holds no LOCALE.json"),
        ("en.json", {"a": "text"}, "a: must be an object"),
        ("en.json", {"a": {"tittle": "x"}}, "a: must be an object with any of title"),
        ("en.json", b'{"a": {"body": "x"}, "a": {"body": "y"}}', "a: is named twice"),
        ("en.json", b'{"a": {"body": "x", "body": "y"}}', "body: is named twice"),
        ("en.json", {"a": {"body": 1}}, "a.body: must be a string"),
        ("en.json", {"a": {"body": "{who"}}, "a.body: .*UNMATCHED_BRACES"),
        ("fr.json", {"a": {"title": "l'{who} écrit"}}, "a.title: has an apostrophe"),
        ("en.json", {"a": {"body": "{n, number} {n, date}"}}, "both as a number and as a time"),
        ("en.json", {"a": {"body": "{at, time, full}"}}, "zone"),
        ("en.json", {"TOCSIN_DMS": {"body": "x"}}, "TOCSIN_DMS: .*TOCSIN_DM,"),
        ("en.json", {"TOCSIN_DM": {"body": "{who}"}}, "can use only count"),
    ],
)
def test_a_faulty_catalogue_stops_the_start_and_is_found_by_doctor(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(
        content if isinstance(content, bytes) else json.dumps(content).encode()
    )
    settings = settings_from({"text.catalogues": tmp_path})
    with pytest.raises(SettingsError, match=f"text.catalogues: .*{cause}"):
        Worker(settings, ["recipient"])
    (finding,) = check_catalogues(settings)
    assert re.search(cause, finding.message)


def rendered(folder, files, locale):
    for name, entries in files.items():
        (folder / f"{name}.json").write_text(json.dumps(entries))
    content = Catalogues(folder).render(Content(**OWN), locale)
    return content.title, content.body


@pytest.mark.parametrize(
    ("locale", "files", "chosen"),
    [
        ("zh-TW", "zh zh-Hant", "zh-Hant"),
        ("zh-HK", "zh-CN zh-TW", "zh-TW"),
        ("zh-SG", "zh-Hans zh-Hant", "zh-Hans"),
        ("zh-Hant", "zh", "en"),
        ("sr-Latn-RS", "sr", "en"),
        ("no", "nb da", "nb"),
        ("nb-NO", "no", "no"),
        ("da", "nb", "en"),
        ("iw-IL", "he", "he"),
        ("es-MX", "es es-419", "es-419"),
        ("en-GB", "en-AU", "en"),
        ("de-DE-DE", "fr", "en"),
    ],
)
def test_a_locale_gets_a_catalogue_of_its_language_and_script(tmp_path, locale, files, chosen):
    catalogues = {name: {"invoice": {"body": name}} for name in ("en", *files.split())}
    assert rendered(tmp_path, catalogues, locale)[1] == chosen


@pytest.mark.parametrize("empty", ["", " ", None])
def test_what_is_left_untranslated_falls_back(tmp_path, empty):
    english = {"invoice": {"title": "Invoice", "body": "Pay"}}
    for given, shown in [
        ({"title": empty, "body": empty}, ("Invoice", "Pay")),
        ({"title": "Faktura", "body": empty}, ("Faktura", "Pay")),
    ]:
        assert rendered(tmp_path, {"en": english, "pl": {"invoice": given}}, "pl") == shown
    assert rendered(tmp_path, {"en": {}}, "pl") == ("Faktura", "own body")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_catalogue_may_have_a_translator_s_notes(tmp_path, encoding):
    entries = {
        "$schema": "catalogue.schema.json",
        "@invoice": {"description": "Sent monthly"},
        "invoice": {"description": "Sent {monthly", "_comment": 7, "body": "Zapłać"},
        "_draft": {"body": "Szkic"},
    }
    (tmp_path / "pl.json").write_text(json.dumps(entries, ensure_ascii=False), encoding)
    assert rendered(tmp_path, {}, "pl") == ("own title", "Zapłać")
    assert Catalogues(tmp_path).without_default() == ["_draft", "invoice"]


def test_the_manual_s_catalogue_works_and_doctor_misses_its_default(tmp_path):
    page = (Path(__file__).parents[2] / "docs/payloads.md").read_text()
    (tmp_path / "pl.json").write_text(re.search(r"```json\n(.*?)```", page, re.S)[1])
    preview = json.loads(re.search(r'`"preview": (.*?)`', page)[1])
    assert Catalogues(tmp_path).render(Content(**preview), "pl").body == "Termin: 9 marca 2026"
    _, lack = check_catalogues(settings_from({"text.catalogues": tmp_path}))
    assert "invoice" in lack.message


@pytest.mark.parametrize("character", ["a", "e\u0301", "🇵🇱", "👨‍👩‍👧", "👍🏽", "\r\n"])
def test_a_cut_keeps_as_many_whole_characters_as_fit(character):
    for most in range(12):
        assert cut(character * 20, most) == character * (most // len(character))


def event(kind, parser_version=2, **data):
    head = {"id": "e", "type": kind, "time": "2026-03-02T09:00:00Z"}
    return read_event(head | {"data": {"user_id": "bob", **data}}, parser_version)


PHONE = {"device_id": "d", "platform": "ios", "provider": "apns", "token": "t"}


@pytest.mark.parametrize(
    ("kind", "data", "ignored"),
    [
        ("user.upserted", {"locale": 7}, "locale"),
        ("todo.created", {"todo_id": 1, "preview": {"body": "b", "args": []}}, "preview.args"),
        ("todo.created", {"todo_id": 1, "preview": {"template": {}}}, "preview.template"),
        ("notification.acknowledged", {"device_id": 1, "nid": 1, "state": "x"}, "state"),
        (
            "registration.upserted",
            PHONE | {"keys": {"p256dh": "p", "auth": "a", "seal": "s"}},
            "keys.seal",
        ),
    ],
)
def test_what_the_first_release_ignored_makes_no_event_invalid(kind, data, ignored):
    assert event(kind, **data).ignored == (ignored,)
    assert event(kind, **data).data == event(kind, FIRST_PARSER, **data).data


@pytest.mark.parametrize(
    ("data", "parser_version", "fault"),
    [
        ({"payload_mode": "sealed"}, 2, "keys.seal: is required"),
        ({"payload_mode": "sealed", "keys": {"seal": "short"}}, 2, "keys.seal: must be the 32"),
        ({"provider": "webpush", "keys": {"p256dh": "p"}}, 2, "keys.auth: is required"),
        ({"payload_mode": "sealed"}, FIRST_PARSER, "payload_mode"),
        ({"keys": {"seal": "A" * 43}}, FIRST_PARSER, "keys.p256dh"),
    ],
)
def test_a_registration_needs_the_keys_of_its_mode(data, parser_version, fault):
    with pytest.raises(InvalidEvent, match=fault):
        event("registration.upserted", parser_version, **PHONE | data)
