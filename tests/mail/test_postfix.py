"""A mail and a late bounce through a Postfix of the test's own, which delivers only on loopback."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from email import message_from_bytes
from pathlib import Path

import pytest

from tests.ingest.support import address_of
from tocsin.testing import Stack
from tocsin.testing.services.base import free_port

POSTFIX = shutil.which("postfix", path="/usr/sbin")
MAIN = """
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = {folder}/log
maillog_file_prefixes = {folder}
myhostname = relay.example
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mydestination =
alias_maps =
default_transport = error
smtpd_peername_lookup = no
smtpd_reject_unlisted_recipient = no
virtual_mailbox_domains = example.com
virtual_mailbox_base = {folder}/mail
virtual_mailbox_maps = inline:{{ bob@example.com=bob/ }}
virtual_uid_maps = static:{nobody.pw_uid}
virtual_gid_maps = static:{nobody.pw_gid}
transport_maps = inline:{{ notifications@chat.example=tocsin: }}
"""
MASTER = """
127.0.0.1:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
error unix - - n - - error
proxymap unix - - n - - proxymap
anvil unix - - n - 1 anvil
virtual unix - n n - - virtual
postlog unix-dgram n - n - 1 postlogd
tocsin unix - n n - - pipe user=nobody argv=/usr/bin/curl -sf --data-binary @- {url}/v1/bounces
"""


@contextmanager
def postfix(port, url):
    with tempfile.TemporaryDirectory() as name:
        folder, nobody = Path(name), pwd.getpwnam("nobody")
        folder.chmod(0o755)
        for each in "config", "queue", "mail":
            (folder / each).mkdir()
        os.chown(folder / "mail", nobody.pw_uid, nobody.pw_gid)
        (folder / "config/main.cf").write_text(MAIN.format(folder=folder, nobody=nobody))
        (folder / "config/master.cf").write_text(MASTER.format(port=port, url=url))
        command = [POSTFIX, "-c", folder / "config"]
        subprocess.run([*command, "start"], check=True)
        try:
            yield folder
        finally:
            subprocess.run([*command, "stop"], check=True)
            print((folder / "log").read_text())


@pytest.mark.slow
def test_a_late_bounce_disables_its_address_and_no_other(kafka_service):
    if not POSTFIX or os.geteuid() != 0:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("it needs Postfix, which only root can start")
    settings = {
        "email.host": "127.0.0.1",
        "email.port": (port := free_port()),
        "email.security": "none",
        "email.sender": "notifications@chat.example",
        "email.unsubscribe_url": "https://push.chat.example",
        "email.unsubscribe_keys": "k" * 32,
    }
    with Stack(kafka_service, None, settings) as stack:
        url = address_of(stack, stack.start("serve", settings={"serve.port": 0}))
        with postfix(port, url) as folder:
            for name in "bob", "gone":
                stack.add_address(name)
                stack.send("device.pending", user_id=name, device_id="new")
                stack.wait_for_outcome(outcome="sent", user_id=name)
            [change] = stack.wait_until(lambda: stack.changes)
            [file] = stack.wait_until(lambda: list(folder.glob("mail/bob/new/*")))
            subject = message_from_bytes(file.read_bytes())["Subject"]
        assert subject == "A new device is waiting for approval"
        assert (change.data["token"], change.data["reason"]) == ("gone@example.com", "bounced")
        stack.send("device.pending", user_id="gone", device_id="newer")
        stack.wait_for_outcome(user_id="gone", reason="no_registration")
