import json
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta


def post(scenario, message_id, channel_id="general", author_id="ann", **fields):
    return scenario.send(
        "message.created",
        message_id=message_id,
        channel_id=channel_id,
        author_id=author_id,
        **fields,
    )


def outcome(stack, **fields):
    return stack.wait_for_outcome(workspace=stack.workspace, **fields)


def pushes(stack, token):
    return [push for push in stack.sandbox.received if push.token == token and push.status == 200]


def in_seconds(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def owned(stack, stage):
    """The running partitions of each worker that has any."""
    shares = (
        {p.partition for p in report.partitions if (p.stage, p.state) == (stage, "running")}
        for report in stack.reports()
    )
    return sorted(filter(None, shares), key=min)


def probe(address, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(address + path, timeout=10) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)
