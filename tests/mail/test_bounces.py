"""Bounces and complaints that come after the relay has accepted a mail."""

import json
import urllib.error
import urllib.request
from base64 import encodebytes

import pytest

from tests.engines import DevStack

ADDRESS = "Bob@example.com"
FAILED = "Final-Recipient: rfc822; bob@example.com\nAction: failed\nStatus: "
DSN, ARF = "message/delivery-status", "message/feedback-report"


@pytest.fixture(scope="module")
def running():
    with DevStack() as stack:
        yield stack


@pytest.fixture
def mail(running, request):
    running.workspace, before = request.node.name[-200:], len(running.sandbox.mail.received)
    running.add_address("bob", token=ADDRESS)
    running.send("device.pending", user_id="bob", device_id="new")
    return running.wait_until(lambda: running.sandbox.mail.received[before:])[0]


def report(kind, fields, returned, returned_as="message/rfc822"):
    head = f"Content-Type: multipart/report; boundary=b\n\n--b\n\nSorry.\n--b\nContent-Type: {kind}"
    of_the_mail = "Reporting-MTA: dns; relay.example\n\n" if kind == DSN else ""
    text = f"{head}\n\n{of_the_mail}{fields}\n\n--b\nContent-Type: {returned_as}\n\n"
    return text.encode() + returned + b"\n--b--\n"


def post(stack, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"{stack.url}/v1/bounces", body, timeout=10) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def reasons(stack):
    return [each.data["reason"] for each in stack.changes if each.workspace == stack.workspace]


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        (DSN, FAILED + "5.1.1", ["bounced"]),
        (DSN, FAILED + "5.0.0\nDiagnostic-Code: smtp; 550 No such\n user", ["bounced"]),
        (DSN, FAILED + "5.2.2", []),
        (DSN, FAILED + "5.7.1", []),
        (DSN, FAILED + "5.2.1\nDiagnostic-Code: smtp; 550 receiving mail at a rate", []),
        (DSN, FAILED.replace("failed", "delayed") + "4.4.1", []),
        (DSN, FAILED.replace("bob@", "somebody@") + "5.1.1", []),
        (ARF, "Feedback-Type: abuse", ["unsubscribed"]),
        (ARF, "Feedback-Type: not-spam", []),
    ],
)
def test_only_a_dead_mailbox_or_a_complaint_costs_the_address(
    running, mail, kind, fields, expected
):
    assert post(running, report(kind, fields, mail.raw)) == 200
    assert reasons(running) == expected


def test_the_headers_alone_will_do(running, mail):
    headers = encodebytes(mail.raw.partition(b"\r\n\r\n")[0])
    encoded = "text/rfc822-headers\nContent-Transfer-Encoding: base64"
    assert post(running, report(DSN, FAILED + "5.1.1", headers, encoded)) == 200
    assert reasons(running) == ["bounced"]


def test_the_mark_alone_will_do_but_not_against_a_newer_registration(running, mail):
    body = json.dumps({"mark": mail.message["X-Tocsin-Mark"]}).encode()
    assert (post(running, body), reasons(running)) == (200, ["bounced"])
    running.add_address("bob", token=ADDRESS)
    assert (post(running, body), reasons(running)) == (200, ["bounced"])


def test_what_is_no_report_of_ours_changes_nothing(running, mail):
    link = json.dumps({"mark": mail.unsubscribe_url.rpartition("/")[2]}).encode()
    nested = b"Content-Type: message/rfc822\n\n" * 4000
    unmarked = report(DSN, FAILED + "5.1.1", b"Subject: Hello")
    bodies = b"", b"\xff" * 99, mail.raw, link, nested, unmarked, b'{"mark": 1}', b"{"
    assert [post(running, body) for body in bodies] == [422] * 6 + [400] * 2
    assert reasons(running) == []
