"""The alerts and the dashboard, against a real Prometheus that scrapes real processes."""

import json
import re
import subprocess
from urllib.parse import urlencode

import pytest
import yaml

from tests.production.support import ROOT, alert_groups, get, prepare_dm, tool
from tocsin.testing import Stack
from tocsin.testing.services.base import free_port

pytestmark = pytest.mark.slow

DASHBOARD = json.loads((ROOT / "k8s/components/grafana/dashboard.json").read_text())
VARIABLES = {"$namespace": "tocsin", "$__rate_interval": "1m", "$__range": "1h"}


@pytest.fixture(scope="module")
def ports():
    return {name: free_port() for name in ("worker", "mirror", "serve", "http", "prometheus")}


@pytest.fixture(scope="module")
def stack(kafka_service, postgres_service, ports):
    def metrics(name):
        return {"telemetry.prometheus_port": ports[name]}

    with Stack(kafka_service, postgres_service, metrics("mirror"), workers=0) as stack:
        stack.start_worker(settings=metrics("worker"))
        server = {"serve.port": ports["http"], "gateway.jwt_secret": "s" * 32}
        stack.start("serve", settings=metrics("serve") | server)
        yield stack


@pytest.fixture(scope="module")
def ask(ports, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("prometheus"), ports["prometheus"]
    targets = [f"127.0.0.1:{ports[name]}" for name in ("worker", "mirror", "serve")]
    scraped = {"targets": targets, "labels": {"namespace": "tocsin"}}
    job = {"job_name": "tocsin", "scrape_interval": "1s", "static_configs": [scraped]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    options += [f"--web.listen-address=127.0.0.1:{port}", "--log.level=error"]

    def series(query):
        status, body = get(port, f"/api/v1/query?{urlencode({'query': query})}")
        assert status in (None, 200, 503), f"{query}: {body}"
        found = json.loads(body)["data"]["result"] if status == 200 else []
        return [each for each in found if each["value"][1] != "NaN"]

    with subprocess.Popen([tool("prometheus"), *options]) as server:
        try:
            yield series
        finally:
            server.terminate()


def test_fresh_processes_export_every_series_that_an_alert_names(stack, ask):
    rules = " ".join(rule["expr"] for group in alert_groups() for rule in group["rules"])
    missing = set(re.findall(r"tocsin_\w+(?:\{.*?\})?", rules))
    try:
        stack.wait_until(
            lambda: missing.difference_update([*filter(ask, missing)]) or not missing, 120
        )
    finally:
        assert not missing
    assert not stack.outcomes()


def test_every_panel_has_data_and_the_labels_of_its_legend(stack, ports, ask):
    stack.send(prepare_dm(stack)[1])
    stack.add_channel("quiet", "ann", "phoneless", kind="dm")
    stack.send("message.created", message_id="m", channel_id="quiet", author_id="ann")
    sent = stack.wait_for_outcome(outcome="sent")
    receipt = {"user_id": "bob", "device_id": "bob-phone", "nid": sent.nid, "state": "opened"}
    stack.send("notification.acknowledged", **receipt)
    mention = {"channel_id": "dm-bob", "author_id": "ann", "mentions": ["bob"]}
    numbers = iter(range(10_000))

    def has_data(query):
        # A quantile needs a histogram that grows between two scrapes.
        if "since_due" in query:
            stack.send("message.created", message_id=next(numbers), **mention)
        assert get(ports["http"], "/v1/me/badge")[0] == 401
        return ask(query)

    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", ()):
            query = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"])
            found = stack.wait_until(lambda query=query: has_data(query))
            legend = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
            assert all(each["metric"].keys() == legend for each in found), panel["title"]
    assert ask('tocsin_serve_requests_total{part="gateway", status="4xx"} > 0')
    _, namespace = DASHBOARD["templating"]["list"]
    name, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", namespace["query"]).groups()
    assert [each["metric"][label] for each in ask(name)] == ["tocsin"]
