"""An OTLP collector, a Prometheus scrape, and the rendered manifests."""

import os
import shutil
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def collector():
    """Spans as (service, span) and the names of metrics, as they arrive over OTLP/HTTP."""
    seen = SimpleNamespace(spans=[], metrics=set(), bodies=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            seen.bodies.append(body)
            if self.path == "/v1/traces":
                for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                    service = attributes(group.resource)["service.name"]
                    seen.spans += [(service, s) for each in group.scope_spans for s in each.spans]
            elif self.path == "/v1/metrics":
                for group in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                    seen.metrics |= {m.name for each in group.scope_metrics for m in each.metrics}
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        seen.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield seen
        finally:
            server.shutdown()


def attributes(holder):
    return {each.key: each.value.string_value for each in holder.attributes}


def get(port, path):
    """The status and the body, or (None, "") while nothing listens."""
    try:
        with _direct.open(f"http://127.0.0.1:{port}{path}", timeout=20) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


def scrape(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return [sample for family in families for sample in family.samples]


def total(port, name, **labels):
    """The sum of the matching series, or None if there is none."""
    values = [
        s.value for s in scrape(port) if s.name == name and labels.items() <= s.labels.items()
    ]
    return sum(values) if values else None


def tool(name):
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return name


def render(folder):
    done = subprocess.run([tool("kubectl"), "kustomize", folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout))


def alert_groups():
    rules = yaml.safe_load_all((ROOT / "k8s/components/prometheus/alerts.yaml").read_text())
    return [group for each in rules for group in each["spec"]["groups"]]


def prepare_dm(stack, sender="ann", reader="bob", **fields):
    """A direct message that is pushed at once. Returns the phone's token and the event."""
    stack.add_channel(f"dm-{reader}", sender, reader, kind="dm")
    token = stack.add_phone(reader)
    message = {"message_id": f"m-{reader}", "channel_id": f"dm-{reader}", "author_id": sender}
    return token, stack.event("message.created", **message, **fields)
