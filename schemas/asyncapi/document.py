"""The AsyncAPI document: Tocsin's topics and its WebSocket, from Tocsin's point of view."""

import inspect
from typing import Any, get_args

import msgspec

from schemas.asyncapi import examples
from tocsin.connectors.kafka.topics import Topics, TopicSpec, generation_topics, shared_topics
from tocsin.schemas import events, frames, public
from tocsin.server.event_schemas import REFERENCE, event_schemas, reference
from tocsin.server.openapi import merged
from tocsin.settings.kafka import KafkaSettings

Json = dict[str, Any]

_BINDING = {"bindingVersion": "0.5.0"}
_KAFKA = KafkaSettings()
_FLEETING = (events.PresenceUpdated.type, events.NotificationAcknowledged.type)
_CHANGES = (
    events.NotificationPrefUpdated.type,
    events.RegistrationDisabled.type,
    events.NotificationAcknowledged.type,
    events.NotificationAnswered.type,
    events.ReadStateUpdated.type,
)
_CLIENT_FRAMES, _SERVER_FRAMES = get_args(frames.ClientFrame), get_args(frames.ServerFrame)
_STRING = {"type": "string"}
_KEYED = {
    "kafka": {
        "key": _STRING | {"description": "The workspace in UTF-8, partitioned by murmur2."},
        **_BINDING,
    }
}
_FORMAT = {
    "type": "object",
    "properties": {
        public.FORMAT_HEADER: _STRING
        | {"const": str(public.PUBLIC_FORMAT), "description": "The version of the record's format."}
    },
    "required": [public.FORMAT_HEADER],
}
_PUBLIC = {
    "events": "The log. A workspace's events apply in the order of its partition.",
    "presence": "A short-lived second input, for the frequent events about connections.",
    "outcomes": "What became of each notification.",
    "changes": "Events that Tocsin itself causes, and devices' receipts, for the application.",
    "live": "Notifications for connected devices, which a gateway delivers.",
    "dead-letters": "Events that could not be applied, with the field and the cause.",
}
_INTERNAL = {
    "control": "Which generation serves, and each worker's report.",
    "mirror": "The mirror's cursor for each database.",
    "inbox": "From the router to the recipients, with ticks and the results of deliveries.",
    "deliveries": "From the recipients to the sinks.",
    "router-changelog": "The router's state.",
    "recipient-changelog": "The recipients' state.",
}


def asyncapi_document() -> Json:
    written = _written_messages()
    inputs = {name: _event_message(name) for name in events.CATALOGUE} | _other_forms()
    client, server = _frame_messages(_CLIENT_FRAMES), _frame_messages(_SERVER_FRAMES)
    carried = {
        "events": list(inputs),
        "presence": [*_FLEETING, "presenceBatch"],
        "outcomes": ["outcomes"],
        "changes": [f"change.{name}" for name in _CHANGES],
        "live": ["liveRecords"],
        "dead-letters": ["deadLetter"],
    }
    specs = shared_topics(_KAFKA, _KAFKA.partitions)
    specs += generation_topics(_KAFKA, 1, _KAFKA.partitions, _KAFKA.partitions)
    channels = {}
    for spec in specs:
        name = spec.name.rpartition(".")[2]
        channels[name] = _topic(name, spec, carried.get(name, ["internal"]))
    channels["socket"] = _socket([*client, *server])
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Tocsin",
            "version": str(public.PUBLIC_FORMAT),
            "description": (
                "An event-sourced push-notification engine. Operations are Tocsin's own: an "
                "application sends what Tocsin receives. Topic names, partition counts and "
                "retention are the defaults of `kafka.prefix`, `kafka.partitions` and "
                "`kafka.retention`. Read with `isolation.level=read_committed`, and ignore "
                "members that you do not know."
            ),
            "license": {"name": "Apache-2.0"},
        },
        "defaultContentType": "application/json",
        "servers": {
            "kafka": {"host": _KAFKA.brokers[0], "protocol": "kafka"},
            "serve": {"host": "127.0.0.1:8080", "protocol": "ws", "description": "`tocsin serve`"},
        },
        "channels": channels,
        "operations": {
            "receiveEvents": _operation("receive", "events", carried["events"]),
            "receivePresence": _operation("receive", "presence", carried["presence"]),
            "sendOutcomes": _operation("send", "outcomes", carried["outcomes"]),
            "sendChanges": _operation("send", "changes", carried["changes"]),
            "sendLive": _operation("send", "live", carried["live"]),
            "sendDeadLetters": _operation("send", "dead-letters", carried["dead-letters"]),
            "receiveFrames": _operation("receive", "socket", list(client)),
            "sendFrames": _operation("send", "socket", list(server)),
        },
        "components": {
            "messages": merged(inputs, _presence_batch(), written, client, server),
            "schemas": merged(event_schemas(), _struct_schemas()),
        },
    }


def _topic(name: str, spec: TopicSpec, messages: list[str]) -> Json:
    configuration: Json = {
        key: [value] if key == "cleanup.policy" else int(value) if value[-1].isdigit() else value
        for key, value in spec.config.items()
    }
    channel: Json = {
        "address": spec.name,
        "description": _PUBLIC.get(name) or f"Internal. {_INTERNAL[name]}",
        "servers": [{"$ref": "#/servers/kafka"}],
        "messages": _listed(messages),
        "tags": [{"name": "public" if name in _PUBLIC else "internal"}],
        "bindings": {
            "kafka": {"partitions": spec.partitions, "topicConfiguration": configuration} | _BINDING
        },
    }
    if name not in _PUBLIC:
        channel["x-internal"] = True
    if spec.name == Topics(_KAFKA.prefix).group(name):
        channel["address"] = spec.name.replace(".g1.", ".g{generation}.")
        generation = {"description": "Each rebuild makes the next one.", "default": "1"}
        channel["parameters"] = {"generation": generation}
    return channel


def _socket(messages: list[str]) -> Json:
    codes = ", ".join(f"{code.value} {code.name.lower()}" for code in frames.CloseCode)
    return {
        "address": "/v1/live",
        "description": f"A device's connection: a JSON object in each frame. Close codes: {codes}.",
        "servers": [{"$ref": "#/servers/serve"}],
        "messages": _listed(messages),
        "tags": [{"name": "public"}],
        "bindings": {"ws": {"method": "GET", "bindingVersion": "0.1.0"}},
    }


def _listed(messages: list[str]) -> Json:
    return {name: {"$ref": f"#/components/messages/{name}"} for name in messages}


def _operation(action: str, channel: str, messages: list[str]) -> Json:
    return {
        "action": action,
        "channel": {"$ref": f"#/channels/{channel}"},
        "messages": [{"$ref": f"#/channels/{channel}/messages/{name}"} for name in messages],
    }


def _message(summary: str, payload: Json, example: object, sent: Json | None = None) -> Json:
    shown = {"payload": msgspec.to_builtins(example)} | ({"headers": sent} if sent else {})
    return {"summary": summary, "payload": payload, "examples": [shown]}


def _summary(model: type) -> str:
    return " ".join(inspect.cleandoc(model.__doc__ or "").split())


def _array(*names: str) -> Json:
    choices = [reference(name) for name in names]
    return {"type": "array", "items": {"oneOf": choices} if names[1:] else choices[0]}


def _whole(name: str) -> str:
    return f"{events.CATALOGUE[name].__name__}Event"


def _event_message(name: str) -> Json:
    summary = _summary(events.CATALOGUE[name])
    message = _message(summary, reference(_whole(name)), examples.event(name))
    return {"name": name} | message | {"bindings": _KEYED}


def _other_forms() -> Json:
    event = examples.event(events.MessageCreated.type)
    attributes = {f"ce_{name}": value for name, value in event.items() if name != "data"}
    optional = ("ce_specversion", "ce_source", "ce_backfill", "ce_traceparent")
    binary_headers = {
        "type": "object",
        "properties": dict.fromkeys((*attributes, *optional), _STRING),
        "required": ["ce_id", "ce_type", "ce_time"],
    }
    outbox_headers = {"type": "object", "properties": {"id": _STRING}, "required": ["id"]}
    forms = {
        "batch": _message(
            "Several events of one workspace, applied in order.",
            _array("Event"),
            [examples.event(events.ChannelUpserted.type), event],
        ),
        "binary": _message(
            "A binary-mode CloudEvent: the envelope is in the headers, and the value is `data`.",
            {"anyOf": [reference(model.__name__) for model in events.CATALOGUE.values()]},
            event["data"],
            attributes,
        )
        | {"headers": binary_headers},
        "outbox": _message(
            "From Debezium's outbox router: an event, its `data` or a batch, expanded or as an "
            "escaped string, with or without the JsonConverter's schema envelope.",
            {"type": ["object", "array", "string"]},
            msgspec.json.encode(event).decode(),
            {"id": event["id"]},
        )
        | {"headers": outbox_headers},
    }
    return {name: message | {"bindings": _KEYED} for name, message in forms.items()}


def _presence_batch() -> Json:
    payload, example = _array(*map(_whole, _FLEETING)), list(map(examples.event, _FLEETING))
    message = _message("Several events about one workspace's connections.", payload, example)
    return {"presenceBatch": message | {"bindings": _KEYED}}


def _written_messages() -> Json:
    def written(summary: str, payload: Json, example: object) -> Json:
        sent = {public.FORMAT_HEADER: str(public.PUBLIC_FORMAT)}
        return _message(summary, payload, example, sent) | {"headers": _FORMAT}

    live = _array(*(model.__name__ for model in get_args(public.LiveRecord)))
    messages = {
        "outcomes": written(
            "Outcomes, oldest first. No key.", _array("Outcome"), examples.OUTCOMES
        ),
        "liveRecords": written("Live records, oldest first. No key.", live, examples.LIVE),
        "deadLetter": written(
            _summary(public.DeadLetter), reference("DeadLetter"), examples.DEAD_LETTER
        ),
        "internal": {"summary": "Its format may change in any release: do not read or write it."},
    }
    for name in _CHANGES:
        payload = {"allOf": [reference("Change"), reference(_whole(name))]}
        message = written(_summary(public.Change), payload, examples.change(name))
        messages[f"change.{name}"] = message | {"bindings": _KEYED}
    return messages


def _frame_messages(models: tuple[type[msgspec.Struct], ...]) -> Json:
    shown = {type(frame): frame for frame in examples.FRAMES}
    messages = {}
    for model in models:
        tag = model.__struct_config__.tag
        message = _message(_summary(model), reference(model.__name__), shown[model])
        messages[f"frame.{tag}"] = {"name": tag} | message
    return messages


def _struct_schemas() -> Json:
    records = (public.Outcome, public.Change, public.DeadLetter, *get_args(public.LiveRecord))
    models = (*records, *_CLIENT_FRAMES, *_SERVER_FRAMES)
    return msgspec.json.schema_components(models, ref_template=REFERENCE)[1]
