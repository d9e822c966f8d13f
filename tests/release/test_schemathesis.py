"""Schemathesis makes requests from the OpenAPI document, and checks the answers against it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.dev.test_command import Dev

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

# The others assume what the document can say only in words, such as that one member needs another.
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "ignored_auth",
)


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    dev = Dev(tmp_path_factory.mktemp("schemathesis"))
    yield dev.start({"gateway.max_requests_per_second": 100_000})
    dev.process.kill()


@pytest.mark.parametrize("caller", ["device", "server"])
def test_every_answer_is_as_the_document_says(dev, caller, tmp_path):
    if caller == "device":
        paths, key = "--include-path-regex", dev.run("token", "--user", "bob").stdout.strip()
    else:
        paths, key = "--exclude-path-regex", dev.values["serve"]["api_keys"]["dev"]["key"]
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{dev.url}/v1/openapi.json"),
        *("--url", dev.url, "--header", f"Authorization: Bearer {key}", paths, "^/v1/me/"),
        *("--checks", ",".join(CHECKS), "--phases", "examples,fuzzing"),
        *("--max-examples", "25", "--seed", "1", "--suppress-health-check", "all"),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in dev.process.log
