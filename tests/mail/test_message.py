"""A mail's headers and parts."""

import re
from html.parser import HTMLParser

import pytest

from tests.providers.support import a_push
from tocsin.connectors.providers.mail.links import Links, Subscriber
from tocsin.connectors.providers.mail.message import Composer
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.push import Content, Mail, MailItem
from tocsin.schemas.time import parse_timestamp, to_instant
from tocsin.settings import settings_from
from tocsin.testing.sandbox import ReceivedMail

KEY = "k" * 32
SETTINGS = {
    "email.host": "127.0.0.1",
    "email.sender": "Chat <notifications@chat.example>",
    "email.unsubscribe_url": "https://push.chat.example",
    "email.unsubscribe_keys": KEY,
}
NOON = to_instant(parse_timestamp("2026-03-02T12:00:00Z"))


def compose(*pushes, settings=None, address="bob@example.com", user_id="bob", **fields):
    mail = Mail("id", user_id, tuple(MailItem(NOON, push) for push in pushes), **fields)
    raw = Composer(settings_from(SETTINGS | (settings or {}))).compose(address, "acme", mail)
    return ReceivedMail(0, address, raw, 0)


def elements(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def links(mail):
    return [attributes["href"] for tag, attributes in elements(mail.html) if tag == "a"][:-1]


def test_items_are_grouped_by_thread_in_both_parts():
    mail = compose(
        a_push(content=Content("#general", "Ann", "first", "https://chat.example/1")),
        a_push(slot="thread:dm", content=Content("Cy", None, "second")),
        a_push(content=Content("#general", "Dee", "third", "https://chat.example/3")),
        settings={"email.link": "https://chat.example/{workspace}/{thread_id}"},
        more=2,
    )
    assert (mail.subject, mail.message["Message-ID"]) == (
        "5 notifications for you",
        "<id@chat.example>",
    )
    for part in mail.text, mail.html:
        assert re.findall("first|second|third|2 more", part) == [
            "first",
            "third",
            "second",
            "2 more",
        ]
    assert links(mail) == ["https://chat.example/1", "https://chat.example/acme/general"]


def test_it_is_in_the_persons_language_and_time_zone(tmp_path):
    (tmp_path / "de.json").write_text('{"TOCSIN_MAIL_SUBJECT": {"body": "{count} Nachrichten"}}')
    settings = {"text.catalogues": tmp_path}
    pushes = a_push(), a_push(slot="thread:random")
    mail = compose(*pushes, settings=settings, locale="de-AT", time_zone="Asia/Tokyo")
    assert mail.subject == "2 Nachrichten"
    assert "2. März, 21:00" in mail.text
    assert 'lang="de-AT"' in mail.html


@pytest.mark.parametrize(
    "text",
    [
        "Hi\r\nBcc: eve@example.com\r\n\r\nbody",
        '<img src=x onerror="alert(1)"></p><a href="https://example.com">',
        "=?utf-8?b?DQpCY2M6IGV2ZQ==?=",
        "{{ unsubscribe_url }}{% for %}",
        "a\u2028b\x85c\x00d\u202ee",
        "\r\n.\r\nMAIL FROM:<eve@example.com>",
        "👩‍👩‍👧" * 500,
        "x" * 4096,
    ],
)
def test_users_text_stays_text(text):
    plain, mail = (compose(a_push(content=Content(t, t, t))) for t in ("plain", text))
    assert mail.message.keys() == plain.message.keys()
    assert not [part.defects for part in mail.message.walk() if part.defects]
    assert {tag for tag, _ in elements(mail.html)} <= {"br", *dict(elements(plain.html))}
    assert links(mail) == []
    assert mail.subject[:2] == text.strip()[:2].replace("\u2028", " ").replace("\r", " ")
    assert not re.search("[\r\n\x00\u202e]", mail.subject)
    assert mail.raw.isascii()
    assert max(map(len, mail.raw.split(b"\r\n"))) <= 998


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("HTTPS://chat.example/a?b=1&c=ü", ["HTTPS://chat.example/a?b=1&c=%C3%BC"]),
        ('https://chat.example/"><b>', ["https://chat.example/%22%3E%3Cb%3E"]),
        ("javascript:alert(1)", []),
        ("chat://thread/1", []),
        (" https://chat.example", []),
        ("//chat.example", []),
    ],
)
def test_only_web_addresses_become_links(url, expected):
    assert links(compose(a_push(content=Content(body="hi", url=url)))) == expected


def test_the_link_hides_its_address_and_opens_with_any_listed_key_and_no_other():
    address, user_id = f"{'b' * 64}@{'.'.join(['e' * 60] * 3)}.com", "u" * 256
    longest = {"email.unsubscribe_url": "https://chat.example/" + "p" * 480}
    mail = compose(a_push(), address=address, user_id=user_id, settings=longest)
    token = mail.unsubscribe_url.rpartition("/")[2]
    assert mail.message["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    assert mail.unsubscribe_url in mail.text

    def opened(token, keys):
        return Links(settings_from({"email.unsubscribe_keys": keys}).email).opened(
            token, Subscriber
        )

    assert opened(token, ["n" * 32, KEY]) == Subscriber("acme", user_id, address, "")
    assert opened(token, ["n" * 32]) is None
    assert [opened(other, [KEY]) for other in ("A" + token, token[:-4], "", "ü")] == [None] * 4


def test_one_template_can_be_replaced_and_is_escaped(tmp_path):
    (tmp_path / "html.liquid").write_text("<i>{{ threads[0].items[0].body }}</i>")
    mail = compose(
        a_push(content=Content("<b>", None, "<b>")), settings={"email.templates": tmp_path}
    )
    assert (mail.html, mail.subject) == ("<i>&lt;b&gt;</i>", "<b>")


@pytest.mark.parametrize(
    "template",
    [
        "{% if %}",
        "{{ misspelt }}",
        "{% include 'other' %}",
        "{% for a in (1..9999) %}{% for b in (1..9999) %}{% endfor %}{% endfor %}",
    ],
)
def test_a_faulty_template_stops_the_start(tmp_path, template):
    (tmp_path / "text.liquid").write_text(template)
    with pytest.raises(SettingsError, match=r"email\.templates: .*text\.liquid"):
        Composer(settings_from(SETTINGS | {"email.templates": tmp_path}))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"email.sender": "nobody"}, "email.sender"),
        ({"email.unsubscribe_url": "http://chat.example"}, "https:"),
        ({"email.unsubscribe_keys": "short"}, "32 characters"),
        ({"email.link": "https://chat.example/{body}"}, "in braces only"),
        ({"email.username": "u", "email.password": "p", "email.security": "none"}, "in the clear"),
    ],
)
def test_a_wrong_setting_is_named(change, complaint):
    with pytest.raises(SettingsError, match=complaint):
        settings_from(SETTINGS | change)


def test_the_mails_of_a_thread_have_one_subject_and_reference():
    def headers(*pushes):
        message = compose(*pushes).message
        return message["Subject"], message["References"]

    ann, cy = (a_push(content=Content("#general", name, name)) for name in ("Ann", "Cy"))
    other = a_push(slot="thread:random", thread_id="random", content=ann.content)
    assert headers(ann) == headers(cy) == headers(ann, cy) == ("#general", headers(ann)[1])
    assert headers(other)[1] not in (None, headers(ann)[1])
    assert headers(ann, other) == ("2 notifications for you", None)


def test_a_request_that_is_mailed_alone_is_whole():
    request = a_push(kind="custom", thread_id=None, slot=None, content=Content(body="ab " * 1000))
    assert compose(request).text.count("ab") > 999 > compose(request, a_push()).text.count("ab")
