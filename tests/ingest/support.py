import json
import re
import urllib.error
import urllib.request
from typing import Any, NamedTuple

from tocsin.schemas.time import format_instant, wall_clock

KEY = "a-key-for-every-workspace"
KEYS = {"serve.api_keys.all.key": KEY, "serve.api_keys.all.workspaces": "*"}

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Answer(NamedTuple):
    status: int
    headers: Any
    body: Any


def address_of(stack, process):
    return stack.wait_until(lambda: re.search(r"listening on (http://[\d.:]+)", process.log))[1]


def call(url, body=None, headers=None, key=KEY, method=None):
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body).encode()
    headers = {"Content-Type": "application/json", **(headers or {})}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    request = urllib.request.Request(url, body, headers, method=method)
    try:
        response = _opener.open(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Answer(response.status, response.headers, json.loads(response.read() or "null"))


def todo(workspace, name="t1", **members):
    return {
        "id": name,
        "type": "todo.created",
        "time": format_instant(wall_clock()),
        "workspace": workspace,
        "data": {"todo_id": name, "user_id": "bob"},
    } | members


def wait_for_push(stack, token, target_id="t1"):
    return stack.sandbox.wait_for(
        lambda push: push.token == token and push.payload.get("target_id") == target_id, 60
    )


def outbox_values(payload):
    """What Debezium's outbox router writes for a row's payload, by the connector's settings."""
    text = json.dumps(payload)
    string = {"type": "string", "optional": True, "name": "io.debezium.data.Json", "version": 1}
    struct = {"type": "struct", "fields": [], "optional": True, "name": "payload"}
    forms = {
        "expanded": payload,
        "escaped": text,
        "expanded with schema": {"schema": struct, "payload": payload},
        "escaped with schema": {"schema": string, "payload": text},
        "column in the envelope": {"payload": text, "tenant": "x"},
        "column in the envelope with schema": {
            "schema": struct,
            "payload": {"payload": text, "tenant": "x"},
        },
    }
    return {name: json.dumps(value).encode() for name, value in forms.items()}
