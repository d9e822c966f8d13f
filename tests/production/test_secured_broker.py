"""A broker with TLS, SASL and the standard authorizer, and exactly the runbook's ACLs."""

import json
import re

import pytest
from confluent_kafka import admin

from tests.production.managed import SECRET, issuer, policy_classpath
from tests.production.support import ROOT, get, prepare_dm
from tests.recovery.support import pushes, traffic
from tocsin.connectors.postgres.connection import connect
from tocsin.connectors.postgres.log import append_raw
from tocsin.operations.doctor import examine
from tocsin.settings import settings_from
from tocsin.testing import Stack
from tocsin.testing.sandbox.credentials import Credentials
from tocsin.testing.services import kafka
from tocsin.testing.services.base import free_port

pytestmark = pytest.mark.slow

PASSWORD = "correct-horse-battery"
_LOGIN = "org.apache.kafka.common.security"
_RESOURCES = {
    "Topic": admin.ResourceType.TOPIC,
    "Group": admin.ResourceType.GROUP,
    "TransactionalId": admin.ResourceType.TRANSACTIONAL_ID,
}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Credentials(tmp_path_factory.mktemp("broker"))


@pytest.fixture(scope="module")
def oauth_server():
    with issuer() as server:
        yield server


@pytest.fixture(scope="module")
def broker(certificates, oauth_server, tmp_path_factory):
    keys, bearer = f"{oauth_server.url}/keys", "listener.name.secure.oauthbearer"
    scram = f"{_LOGIN}.scram.ScramLoginModule required;"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates.server_file,
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        f"{bearer}.sasl.jaas.config": f"{_LOGIN}.oauthbearer.OAuthBearerLoginModule required;",
        f"{bearer}.sasl.server.callback.handler.class": (
            f"{_LOGIN}.oauthbearer.OAuthBearerValidatorCallbackHandler"
        ),
        f"{bearer}.connections.max.reauth.ms": 600_000,
        "sasl.oauthbearer.jwks.endpoint.url": keys,
        "sasl.oauthbearer.expected.audience": "kafka",
        "create.topic.policy.class.name": "Managed",
        "listener.name.secure.plain.sasl.jaas.config": (
            f'{_LOGIN}.plain.PlainLoginModule required user_tocsin="{PASSWORD}" '
            f'user_stranger="{PASSWORD}";'
        ),
        "listener.name.secure.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.secure.scram-sha-512.sasl.jaas.config": scram,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        # The plain listener, by which the test itself sets up and watches.
        "super.users": "User:ANONYMOUS",
    }
    users, listeners = {"tocsin": PASSWORD}, {"SECURE": "SASL_SSL"}
    java = [
        "-cp",
        policy_classpath(tmp_path_factory.mktemp("policy")),
        f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}",
    ]
    with kafka(
        listeners=listeners, scram_users=users, properties=properties, java_options=java
    ) as service:
        yield service


@pytest.fixture(scope="module")
def stack(broker, postgres_service):
    with Stack(
        broker, postgres_service, {"log.level": "debug", "rate_limit.max": 10_000}, workers=0
    ) as stack:
        stack.mirror.kill()
        grant(broker, list(runbook_acls(stack.settings.kafka.prefix)))
        yield stack


def grant(broker, acls):
    client = admin.AdminClient({"bootstrap.servers": broker.brokers})
    for created in client.create_acls(acls).values():
        created.result(60)


def runbook_acls(prefix):
    runbook = (ROOT / "docs/runbook.md").read_text()
    for name, resource in _RESOURCES.items():
        operations = re.search(rf"\| {name} \| `tocsin\.`, prefixed \| (.*?) \|", runbook)[1]
        for operation in operations.split(", "):
            yield admin.AclBinding(
                resource,
                f"{prefix}.",
                admin.ResourcePatternType.PREFIXED,
                "User:tocsin",
                "*",
                admin.AclOperation[re.sub(r"\B([A-Z])", r"_\1", operation).upper()],
                admin.AclPermissionType.ALLOW,
            )


@pytest.fixture
def secure(broker, certificates):
    return {
        "kafka.brokers": broker.listeners["SECURE"],
        "kafka.tls": True,
        "kafka.tls_ca_file": certificates.ca_file,
        "kafka.sasl_mechanism": "SCRAM-SHA-256",
        "kafka.sasl_username": "tocsin",
        "kafka.sasl_password": PASSWORD,
    }


@pytest.fixture
def oauth(secure, oauth_server):
    return secure | {
        "kafka.sasl_mechanism": "OAUTHBEARER",
        "kafka.sasl_password": SECRET,
        "kafka.oauth_token_url": f"{oauth_server.url}/token",
        "kafka.oauth_audience": "kafka",
        "kafka.oauth_extensions": "logicalCluster=one,identityPoolId=two",
    }


def faults(stack, settings):
    findings = stack.call(examine(settings_from(stack.values | settings)))
    return [f"{each.message}: {each.remedy}" for each in findings if each.level == "fault"]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_an_appended_event_is_pushed(stack, secure, mechanism):
    secure["kafka.sasl_mechanism"] = mechanism
    processes = [stack.start("mirror", settings=secure), stack.start_worker(settings=secure)]
    token, event = prepare_dm(stack, reader=mechanism)
    with connect(stack.settings.postgres) as connection:
        append_raw(connection, [(stack.workspace, json.dumps(event).encode())])
    stack.wait_for_outcome(user_id=mechanism, outcome="sent")
    assert stack.sandbox.wait_for(lambda push: push.token == token).status == 200
    stack.settle()
    assert faults(stack, secure) == []
    for process in processes:
        assert process.stop() == 0
        assert PASSWORD not in process.log


def test_a_worker_outlives_its_tokens_and_sessions_without_a_complaint(stack, oauth, oauth_server):
    oauth_server.lifetime, phone = 8, stack.add_phone("oauth")
    worker = stack.start_worker(settings=oauth)
    stack.settle()
    # The first worker on a new broker has to try again while it starts.
    issued, started = len(oauth_server.issued), len(worker.log.splitlines())
    with traffic(
        lambda n: stack.send(
            "notification.requested", user_ids=["oauth"], category="a", collapse_key=f"{n}"
        )
    ) as numbers:
        stack.wait_until(lambda: len(oauth_server.issued) >= issued + 2)
    stack.settle()
    assert worker.stop() == 0
    assert len(pushes(stack, phone)) == len(numbers)
    assert [
        line
        for line in worker.log.splitlines()[started:]
        if json.loads(line)["level"] not in ("DEBUG", "INFO")
    ] == []
    assert not [secret for secret in (SECRET, *oauth_server.issued) if secret in worker.log]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (
            {"kafka.sasl_password": "hunter2"},
            "answered 401 invalid_client: check kafka.sasl_username",
        ),
        ({"kafka.oauth_audience": "other"}, "refused the token"),
        (
            {"kafka.oauth_token_url": f"http://127.0.0.1:{free_port()}"},
            "check kafka.oauth_token_url",
        ),
    ],
    ids=["secret", "audience", "issuer"],
)
def test_doctor_says_why_a_token_fails(stack, oauth, change, complaint):
    [fault] = faults(stack, oauth | change)
    assert complaint in fault and "hunter2" not in fault


def test_settings_that_a_policy_refuses_can_be_left_out_at_a_price_that_is_named(stack):
    managed = {"kafka.prefix": f"{stack.settings.kafka.prefix}.managed"}
    refused = stack.run("topics", "create", settings=managed)
    assert refused.returncode == 1
    assert "segment.ms may not be set. Change that setting" in refused.stderr
    manual = (ROOT / "docs/managed-kafka.md").read_text()
    managed["kafka.topic_config"] = re.search(
        r"MSK Serverless does not.*\ntopic_config = (.*)", manual
    )[1]
    done = stack.run("topics", "create", settings=managed)
    assert (done.returncode, done.stdout.count("created")) == (0, 12), done.stderr
    findings = [
        f for f in stack.call(examine(settings_from(stack.values | managed))) if f.check == "topics"
    ]
    assert "fault" not in {each.level for each in findings}
    [lag] = [each.message for each in findings if "max.compaction.lag.ms" in each.message]
    assert "recipient-changelog" in lag and "the erasure deadline is weakened" in lag
    assert f"warning: {lag}" in done.stderr


def test_a_user_who_may_not_create_topics_sets_up_and_rebuilds_on_printed_ones(
    stack, secure, broker, monkeypatch
):
    monkeypatch.delitem(stack.values, "postgres.url")
    prefix, client = "printed", admin.AdminClient({"bootstrap.servers": broker.brokers})
    grant(broker, [acl for acl in runbook_acls(prefix) if acl.operation.name != "CREATE"])
    secure |= {"kafka.prefix": prefix, "kafka.topic_config": "live:segment.ms=60000"}
    secure |= {"kafka.replication": "1"}

    def create_printed(*options):
        listed = json.loads(
            stack.run("topics", "print", *options, "--format", "json", settings=secure).stdout
        )
        topics = [
            admin.NewTopic(t["name"], t["partitions"], t["replication"], config=t["config"])
            for t in listed
        ]
        for created in client.create_topics(topics).values():
            created.result(60)

    create_printed()
    done = stack.run("topics", "create", settings=secure)
    assert (done.returncode, done.stdout, done.stderr) == (0, "every topic exists\n", "")
    assert "tocsin topics print --generation 2" in stack.run("rebuild", settings=secure).stderr
    create_printed("--generation", "2")
    done = stack.run("rebuild", "--format", "json", settings=secure)
    assert json.loads(done.stdout or "{}").get("generation") == 2, done.stderr


def test_an_erasure_waits_for_the_delete_permission_and_says_so(stack, secure, broker):
    with Stack(broker, None, {"erasure.deadline": "4s"}, workers=0) as own:
        acls = list(runbook_acls(own.settings.kafka.prefix))
        grant(broker, [acl for acl in acls if acl.operation.name not in ("CREATE", "DELETE")])
        worker = own.start_worker(settings=secure)
        own.add_phone("leaver")
        own.send("user.erased", user_id="leaver")
        own.wait_until(lambda: "has missed its deadline" in worker.log and "refuses" in worker.log)
        for command in "status", "doctor":
            told = " ".join(own.run(command, settings=secure).stdout.split())
            assert "refuses to delete records" in told and "refuses to create" in told
        assert "trimming" not in worker.log
        grant(broker, acls)
        own.wait_until(lambda: "are carried out" in worker.log)
        own.wait_until(lambda: not [t for each in own.reports() for t in each.troubles])


def test_the_acls_let_the_topics_be_created(stack, secure):
    prefix = f"{stack.settings.kafka.prefix}.second"
    done = stack.run("topics", "create", settings=secure | {"kafka.prefix": prefix})
    assert (done.returncode, done.stdout.count("created")) == (0, 12), done.stderr


def test_a_user_without_acls_is_told_so(stack, secure):
    stranger = secure | {"kafka.sasl_mechanism": "PLAIN", "kafka.sasl_username": "stranger"}
    found = faults(stack, stranger)
    assert len(found) == 3 and all("ACLs" in fault for fault in found), found


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_doctor_names_a_wrong_password(stack, secure, mechanism):
    [fault] = faults(
        stack, secure | {"kafka.sasl_mechanism": mechanism, "kafka.sasl_password": "hunter2"}
    )
    assert f"refused the password of tocsin ({mechanism})" in fault and "hunter2" not in fault


def test_a_wrong_authority_is_one_line(stack, secure, tmp_path):
    done = stack.run(
        "status", settings=secure | {"kafka.tls_ca_file": Credentials(tmp_path).ca_file}
    )
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "is not trusted" in line and "kafka.tls_ca_file" in line


def test_a_worker_with_a_wrong_password_says_so_in_one_line(stack, secure):
    worker = stack.start_worker(settings=secure | {"kafka.sasl_password": "hunter2"})
    stack.wait_until(lambda: "WARNING" in worker.log)
    assert worker.stop() == 0
    lines = [json.loads(line) for line in worker.log.splitlines()]
    [complaint] = [line for line in lines if line["level"] not in ("DEBUG", "INFO")]
    assert "refused the password of tocsin" in complaint["message"]
    assert "hunter2" not in worker.log


def test_an_outage_is_logged_without_a_traceback_and_fails_only_readiness(stack, secure, broker):
    """It stays last, because it leaves the broker dead."""
    port = free_port()
    worker = stack.start_worker(settings=secure | {"worker.port": port})
    serving = {"serve.port": (front := free_port()), "console.key": "k" * 32}
    stack.start("serve", settings=secure | serving)
    stack.wait_until(lambda: get(port, "/readyz")[0] == get(front, "/readyz?once")[0] == 200)
    broker.kill()
    stack.wait_until(lambda: get(front, "/readyz")[0] == 503)
    assert get(front, "/readyz?once")[0] == 200
    stack.wait_until(lambda: "cannot reach Kafka" in worker.log)
    assert (get(port, "/healthz")[0], get(port, "/readyz")[0]) == (200, 503)
    assert worker.stop() == 0
    lines = [json.loads(line) for line in worker.log.splitlines()]
    assert not any("exception" in e or e["level"] == "ERROR" for e in lines), worker.log
