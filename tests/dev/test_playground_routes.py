"""The playground's routes, and the client's files."""

import urllib.request

import pytest

from tests.engines import DevStack
from tests.ingest.support import call, todo
from tocsin.connectors.providers.webpush.vapid import Vapid


@pytest.fixture(scope="module")
def dev():
    with DevStack({"email.delay": "0"}) as stack:
        yield stack


@pytest.mark.parametrize("path", ["keys", "token?user=ada", "screens?user=ada"])
@pytest.mark.parametrize(
    "headers",
    [{"Host": "other.example"}, {"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}],
)
def test_only_its_own_page_is_answered(dev, path, headers):
    url = f"{dev.url}/playground/{path}"
    assert call(url, headers=headers, key=None).status == 403
    answer = call(url, key=None)
    assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (200, None)


def test_a_person_needs_a_name(dev):
    assert call(f"{dev.url}/playground/screens", key=None).body["detail"].startswith("user: ")


def test_a_person_s_phone_and_mailbox_show_what_they_were_sent(dev):
    def screens():
        return call(f"{dev.url}/playground/screens?user=bob&workspace=w", key=None).body

    assert screens() == {"phone": {"badge": 0, "notifications": []}, "mails": []}
    dev.send(todo("w"), preview={"title": "Sign it"})
    [mail] = dev.wait_until(lambda: screens()["mails"])
    [push] = dev.wait_until(lambda: screens()["phone"]["notifications"])
    assert push["title"] == "Sign it" and "Sign it" in mail["text"]
    assert mail["nids"] == [push["payload"]["nid"]]


def test_any_page_may_load_the_client_and_learn_the_key_for_web_push(dev):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{dev.url}/v1/client/sender.js") as script:
        assert script.headers.get_content_type() == "text/javascript"
        assert script.headers["Access-Control-Allow-Origin"] == "*"
    key = Vapid("", dev.settings.webpush.key_file.read_bytes()).public_key
    assert call(f"{dev.url}/v1/client/config.json", key=None).body == {"vapid_public_key": key}
