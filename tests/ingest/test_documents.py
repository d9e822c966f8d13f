"""The AsyncAPI and OpenAPI documents, and the one catalogue of event types."""

import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

import jsonschema
import msgspec
import pytest
import yaml

from schemas import catalogue, generate
from tocsin import events
from tocsin.connectors.kafka.topics import generation_topics, shared_topics
from tocsin.processors.router.router import HANDLERS
from tocsin.schemas import frames, public
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.events import CATALOGUE, TodoResolved
from tocsin.schemas.records import events_in
from tocsin.settings.kafka import KafkaSettings
from tocsin.testing import Kit

PARSER_VERSION = "3.6.6"
PARSE = """
const { Parser } = require("@asyncapi/parser");
new Parser().parse(require("fs").readFileSync(0, "utf8")).then(({ document, diagnostics }) => {
  const faults = diagnostics.filter((each) => each.severity <= 1);
  console.log(JSON.stringify({
    channels: document ? document.channels().length : 0,
    faults: faults.map((each) => `${each.path.join("/")}: ${each.message}`),
  }));
});
"""
TEXT = (generate.FOLDER / generate.ASYNCAPI).read_text()
DOCUMENT = yaml.load(TEXT, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
MESSAGES = DOCUMENT["components"]["messages"]


def validate(value, schema):
    schema = schema | {"components": DOCUMENT["components"]}
    jsonschema.Draft7Validator(schema).validate(value)


def examples_of(channel):
    return [MESSAGES[name]["examples"][0] for name in DOCUMENT["channels"][channel]["messages"]]


@pytest.fixture(scope="module")
def official_parser():
    if not shutil.which("npm"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("npm is not installed")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tocsin")
    folder = cache / f"asyncapi-parser-{PARSER_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "installed").open("a+") as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)
        if not os.fstat(mark.fileno()).st_size:
            flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            package = f"@asyncapi/parser@{PARSER_VERSION}"
            subprocess.run(["npm", "install", "--prefix", folder, *flags, package], check=True)
            mark.write(package)

    def parse(text):
        done = subprocess.run(
            ["node", "-e", PARSE], input=text, cwd=folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return parse


def test_the_official_parser_accepts_the_document_without_a_warning(official_parser):
    assert official_parser(TEXT) == {"channels": len(DOCUMENT["channels"]), "faults": []}


def test_the_official_parser_can_refuse(official_parser):
    assert official_parser("asyncapi: 3.0.0\ninfo: {}\n")["faults"]


def test_the_committed_documents_are_the_generated_ones():
    assert generate.stale() == []


def test_an_edited_document_is_noticed(tmp_path):
    (tmp_path / "asyncapi").mkdir()
    (tmp_path / generate.ASYNCAPI).write_text(TEXT.replace("mention_all", "mention_everyone"))
    assert generate.ASYNCAPI in generate.stale(tmp_path)[0]


def test_every_topic_is_described():
    kafka = KafkaSettings()
    topics = {spec.name for spec in shared_topics(kafka, 1) + generation_topics(kafka, 1, 1, 1)}
    described = {
        channel["address"].format(generation=1) for channel in DOCUMENT["channels"].values()
    }
    assert described == topics | {"/v1/live"}


@pytest.mark.parametrize("name", sorted(MESSAGES.keys() - {"internal"}))
def test_each_example_fits_its_schema(name):
    message = MESSAGES[name]
    (example,) = message["examples"]
    validate(example["payload"], message["payload"])
    validate(example.get("headers", {}), message.get("headers", {}))


@pytest.mark.parametrize("channel", ["events", "presence", "changes"])
def test_the_real_parser_reads_each_example_of_an_event(channel):
    for example in examples_of(channel):
        headers = [(name, value.encode()) for name, value in example.get("headers", {}).items()]
        raws = events_in(b"acme", json.dumps(example["payload"]).encode(), headers)
        assert raws and all(parse_event(raw).data is not None for raw in raws)


def test_the_example_of_a_dead_letter_is_true():
    letter = msgspec.convert(examples_of("dead-letters")[0]["payload"], public.DeadLetter)
    with pytest.raises(ValueError, match=f"{letter.field}: {letter.cause}"):
        parse_event(letter.raw())


def test_each_frame_has_an_example_that_its_model_reads():
    either = frames.ClientFrame | frames.ServerFrame
    read = {type(msgspec.convert(each["payload"], either)) for each in examples_of("socket")}
    assert read == set(either.__args__)


def test_outcomes_of_the_real_rules_fit_the_schema():
    kit = Kit()
    kit.add_channel("general", "ann", "bob", "cy")
    kit.add_phone("bob")
    kit.send(
        "message.created", message_id="m", channel_id="general", author_id="ann", mention_all=True
    )
    assert {outcome.outcome for outcome in kit.outcomes()} == {"sent", "skipped"}
    validate(json.loads(msgspec.json.encode(kit.outcomes())), MESSAGES["outcomes"]["payload"])


def test_every_reference_of_the_openapi_document_leads_somewhere():
    references = []

    def note(members):
        references.append(members.get("$ref"))
        return members

    document = json.loads((generate.FOLDER / generate.OPENAPI).read_text(), object_hook=note)
    schemas = document["components"]["schemas"]
    assert set(references) - {None} <= {f"#/components/schemas/{name}" for name in schemas}
    for schema in schemas.values():
        jsonschema.Draft202012Validator.check_schema(schema)


def test_every_list_of_event_types_matches_the_catalogue():
    assert catalogue.drift() == []


@pytest.fixture
def copy(tmp_path):
    for name in (catalogue.DOCUMENT, catalogue.GUIDE):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(catalogue.ROOT / name, tmp_path / name)
    return tmp_path


@pytest.mark.parametrize("name", [catalogue.DOCUMENT, catalogue.GUIDE])
def test_a_type_renamed_in_one_file_is_caught(copy, name):
    (copy / name).write_text((copy / name).read_text().replace("todo.resolved", "todo.closed"))
    assert catalogue.drift(copy) == [
        f"{name} lacks todo.resolved",
        f"{name} has todo.closed, which is not in the catalogue",
    ]


def test_a_lost_handler_is_caught(monkeypatch):
    monkeypatch.delitem(HANDLERS, TodoResolved)
    assert catalogue.drift() == ["the router's HANDLERS lacks todo.resolved"]


def test_a_class_that_is_not_exported_is_caught(monkeypatch):
    monkeypatch.setattr(events, "__all__", set(events.__all__) - {"TodoResolved"})
    assert catalogue.drift() == ["tocsin.events lacks todo.resolved"]


def test_a_new_model_is_missed_in_every_copy(monkeypatch):
    monkeypatch.setitem(CATALOGUE, "todo.snoozed", TodoResolved)
    assert [fault.endswith("lacks todo.snoozed") for fault in catalogue.drift()] == [True] * 4
