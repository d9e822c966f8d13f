"""A worker and a mirror that export to a real collector, and are scraped."""

import json
import re
import subprocess
import sys

import pytest

from tests.production.support import (
    ROOT,
    alert_groups,
    attributes,
    collector,
    get,
    prepare_dm,
    scrape,
    total,
)
from tocsin.testing import Stack
from tocsin.testing.services.base import free_port

APPLICATION = """
import json, sys
import psycopg, tocsin
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

database, collector, event = sys.argv[1:]
provider = TracerProvider(resource=Resource({"service.name": "chat"}))
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(collector + "/v1/traces")))
trace.set_tracer_provider(provider)
with trace.get_tracer("chat").start_as_current_span("POST /messages"):
    with psycopg.connect(database) as connection:
        tocsin.append(connection, json.loads(event))
"""


@pytest.fixture(scope="module")
def otlp():
    with collector() as seen:
        yield seen


@pytest.fixture(scope="module")
def ports():
    return {"worker": free_port(), "mirror": free_port()}


@pytest.fixture(scope="module")
def stack(kafka_service, postgres_service, otlp, ports):
    settings = {
        "log.level": "debug",
        "telemetry.otlp_endpoint": otlp.url,
        "telemetry.otlp_interval": "500ms",
        "telemetry.sample_ratio": 0,
        "telemetry.prometheus_port": ports["mirror"],
    }
    with Stack(kafka_service, postgres_service, settings, workers=0) as stack:
        stack.start_worker(settings={"telemetry.prometheus_port": ports["worker"]})
        stack.workspace = "private-workspace"
        yield stack


def push_to(stack, reader, **fields):
    token, event = prepare_dm(stack, reader=reader, **fields)
    stack.send(event)
    stack.wait_for_outcome(user_id=reader, outcome="sent")
    return token, event


def test_one_trace_leads_from_the_append_to_the_send(stack, otlp):
    _, event = prepare_dm(stack, reader="traced")
    stack.settle()
    command = [sys.executable, "-c", APPLICATION, stack.database_url, otlp.url, json.dumps(event)]
    subprocess.run(command, check=True)

    def chain():
        root = next(span for _, span in otlp.spans if span.name == "POST /messages")
        found = {s.name: (who, s) for who, s in otlp.spans if s.trace_id == root.trace_id}
        return found if "push.send" in found else None

    found = stack.wait_until(chain)
    assert {name: service for name, (service, _) in found.items()} == {
        "POST /messages": "chat",
        "tocsin.append": "chat",
        "push.send": "tocsin-worker",
    }
    request, append, send = (found[n][1] for n in ("POST /messages", "tocsin.append", "push.send"))
    assert (append.parent_span_id, send.parent_span_id) == (request.span_id, append.span_id)
    assert attributes(send) == {
        "tocsin.provider": "apns",
        "tocsin.kind": "dm",
        "tocsin.result": "accepted",
    }


def test_the_producers_sampling_decision_is_followed(stack, otlp):
    before = len(otlp.spans)
    push_to(stack, "untraced")
    push_to(stack, "unsampled", traceparent=f"00-{'a' * 32}-{'1' * 16}-00")
    push_to(stack, "sampled", traceparent=f"00-{'b' * 32}-{'1' * 16}-01")
    stack.wait_until(lambda: otlp.spans[before:])
    assert [span.trace_id.hex() for _, span in otlp.spans[before:]] == ["b" * 32]


def test_the_counters_agree_with_the_outcomes(stack, ports, otlp):
    _, event = push_to(stack, "counted")
    stack.send(event)
    stack.send("message.created", message_id="no channel")
    stack.add_channel("quiet", "ann", "phoneless", kind="dm")
    stack.send("message.created", message_id="m", channel_id="quiet", author_id="ann")
    stack.settle()

    port, sent = ports["worker"], len(stack.outcomes(outcome="sent"))
    assert (
        total(port, "tocsin_deliveries_total", provider="apns", kind="dm", outcome="sent") == sent
    )
    assert total(port, "tocsin_push_since_due_seconds_count", provider="apns") == sent
    assert total(port, "tocsin_push_since_event_seconds_count", provider="apns") == sent
    assert total(port, "tocsin_skipped_total", reason="no_registration") == 1
    assert total(port, "tocsin_events_total", result="duplicate") == 1
    assert total(port, "tocsin_events_total", result="dead") == 1
    assert total(port, "tocsin_stage_partitions", state="running") == 4
    assert total(port, "tocsin_stage_lag") == total(port, "tocsin_deliveries_pending") == 0
    stack.wait_until(lambda: {"tocsin.skipped", "tocsin.mirror.lag"} <= otlp.metrics)


def test_no_person_or_secret_reaches_a_log_span_or_metric(stack, ports, otlp):
    token, _ = push_to(
        stack,
        "private-person",
        preview={"body": "private-words"},
        traceparent=f"00-{'c' * 32}-{'1' * 16}-01",
    )
    stack.wait_until(lambda: any(span.trace_id.hex() == "c" * 32 for _, span in otlp.spans))
    logs = stack.workers[0].log + stack.mirror.log
    everything = f"{logs} {otlp.bodies} {[scrape(port) for port in ports.values()]}"
    for secret in ("private-", token, stack.values["worker.internal_key"], stack.database_url):
        assert secret not in everything
    assert {json.loads(line)["process"] for line in logs.splitlines()} == {"worker", "mirror"}


def test_alerts_scaling_and_docs_name_the_metrics_that_are_exported(stack, ports):
    push_to(stack, "alerted")
    stack.add_channel("muted", "ann", "nobody", kind="dm")
    stack.send("message.created", message_id="gone", channel_id="muted", author_id="ann", typo=1)
    stack.send("notification.acknowledged", user_id="bob", device_id="d", nid="n", state="opened")
    stack.settle()
    assert total(ports["worker"], "tocsin_receipts_total", state="opened") == 1

    def whole_scrape_of_mirror():
        """A scrape leaves out the gauges that the database is slow to answer for."""
        found = scrape(ports["mirror"])
        return found if any(each.name == "tocsin_mirror_lag" for each in found) else None

    labels, samples = {}, scrape(ports["worker"]) + stack.wait_until(whole_scrape_of_mirror)
    port = free_port()
    second = stack.start("worker", settings={"telemetry.prometheus_port": port})
    stack.wait_until(lambda: "has standbys of [0" in second.log)
    samples += stack.wait_until(lambda: [s for s in scrape(port) if "standby" in s.name])
    second.stop()
    own = {"serve.port": (http := free_port()), "gateway.jwt_secret": "s" * 32}
    server = stack.start("serve", settings=own | {"telemetry.prometheus_port": port})
    stack.wait_until(lambda: get(http, "/v1/me/badge")[0])
    samples += scrape(port)
    server.stop()
    for sample in samples:
        labels.setdefault(sample.name, {"namespace"}).update(sample.labels)

    queries = [rule["expr"] for group in alert_groups() for rule in group["rules"]]
    queries += re.findall("query: (.*)", (ROOT / "k8s/components/keda/scaling.yaml").read_text())
    for query in queries:
        known = set.union(*(labels[name] for name in re.findall(r"tocsin_\w+", query)))
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert {*grouped, *re.findall(r'(\w+)(?:=~?|!=)"', query)} <= known, query

    exported = {re.sub("_(bucket|count|sum)$", "", n) for n in labels if n.startswith("tocsin_")}
    assert (
        set(re.findall(r"\| `(tocsin_\w+)`", (ROOT / "docs/telemetry.md").read_text())) == exported
    )
