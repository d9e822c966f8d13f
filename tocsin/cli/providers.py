"""Commands for setting up and trying the push providers."""

import json
import os
import signal
import threading
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from tocsin.cli.options import Commands
from tocsin.schemas.errors import SettingsError, TocsinError
from tocsin.schemas.fields import mail_address
from tocsin.schemas.kinds import Kind
from tocsin.schemas.push import Answer, Content, Mail, MailItem, Push, Target
from tocsin.schemas.time import SECOND, format_instant, parse_duration, wall_clock
from tocsin.schemas.vocabulary import EMAIL, EXPO, SLACK, WEBHOOK, Environment, TargetPlatform
from tocsin.settings import Settings

commands = Commands()

_PLATFORMS: dict[str, TargetPlatform] = {
    "apns": "ios",
    "webpush": "web",
    EXPO: "ios",
    EMAIL: EMAIL,
    WEBHOOK: WEBHOOK,
    SLACK: SLACK,
}
_FIRST_KEYS = {
    "apns": "apns.topic",
    "fcm": "fcm.credentials_file",
    "webpush": "webpush.key_file",
    EXPO: "expo.enabled",
    EMAIL: "email.host",
    WEBHOOK: "webhook.url",
    SLACK: "slack.token",
}


@commands.command()
def push(
    settings: Settings,
    provider: Annotated[str, typer.Argument(help=f"{', '.join(_FIRST_KEYS)} or a plug-in.")],
    token: Annotated[
        str,
        typer.Argument(
            help="The token or address, or for webpush the subscription as JSON. "
            "- reads it from standard input."
        ),
    ],
    app_id: Annotated[
        str | None, typer.Option(help="The registration's app, or for slack its workspace.")
    ] = None,
    environment: Annotated[Environment, typer.Option(help="For APNs.")] = "production",
    kind: Annotated[Kind, typer.Option(help="The kind of notification.")] = "custom",
    title: Annotated[str | None, typer.Option(help="Sends a full payload.")] = None,
    body: Annotated[str | None, typer.Option(help="Sends a full payload.")] = None,
    badge: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The badge count.")] = 1,
    quiet: Annotated[bool, typer.Option("--quiet", help="As in quiet hours.")] = False,
) -> None:
    """Send one test push, and explain the provider's answer. Exits with 1 unless accepted."""
    import asyncio

    from tocsin.connectors.providers import Providers, installed_providers
    from tocsin.connectors.providers.advice import explain

    provider = provider.lower()
    if provider not in (installed := installed_providers() | _FIRST_KEYS.keys()):
        raise TocsinError(f"the provider must be one of {', '.join(sorted(installed))}")
    token = (typer.get_text_stream("stdin").read() if token == "-" else token).strip()
    token, p256dh, auth = _subscription(token) if provider == "webpush" else (token, None, None)
    content = Content(title=title, body=body) if title or body else None
    platform = "android" if provider in settings.plugins else _PLATFORMS.get(provider, "android")
    if platform == SLACK:
        app_id = app_id or "default"
    target = Target(
        provider,
        token,
        platform,
        app_id,
        environment,
        "full" if content else "id_only",
        p256dh,
        auth,
    )
    test = Push(
        nid=str(uuid.uuid4()),
        kind=kind,
        workspace="default",
        badge=badge,
        quiet=quiet,
        content=content,
        user_id="test",
    )
    if platform == EMAIL:
        try:
            mail_address(token)
        except ValueError as error:
            raise TocsinError(f"the address {error}") from None
        test = replace(test, mail=Mail(test.nid, "test", (MailItem(wall_clock(), test),)))

    async def send() -> Answer:
        async with Providers(settings) as providers:
            if not providers.serves(target):
                key = _FIRST_KEYS.get(provider, f"plugins.{provider}")
                raise SettingsError(
                    f"{provider} has no credentials for this app: set {key}, or name a "
                    "configured app with --app-id"
                )
            return await providers.send(target, test, guarded=False)

    answer = asyncio.run(send())
    print("\n".join(explain(answer)))
    if answer.result != "accepted":
        raise typer.Exit(1)


def _subscription(text: str) -> tuple[str, str, str]:
    try:
        fields = json.loads(text)
        match fields:
            case {"endpoint": str(endpoint), "keys": {"p256dh": str(key), "auth": str(auth)}}:
                return endpoint, key, auth
    except ValueError:
        pass
    raise TocsinError(
        "for webpush, give the browser's JSON.stringify(subscription): "
        '{"endpoint": "...", "keys": {"p256dh": "...", "auth": "..."}}'
    )


@commands.command()
def sandbox(
    directory: Annotated[
        Path | None, typer.Option(help="Keeps the keys and settings here; temporary by default.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65531, help="The first of six ports; 0 takes free ones.")
    ] = 0,
    latency: Annotated[str, typer.Option(help="The delay before each reply.")] = "20ms",
) -> None:
    """Run a stand-in for every built-in provider on loopback, and print each push as JSON."""
    from tocsin.testing.sandbox import Received, ReceivedMail, Sandbox

    try:
        seconds = parse_duration(latency) / SECOND
    except ValueError as error:
        raise TocsinError(f"--latency {error}") from None
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    def show(record: Received) -> None:
        line = {
            "time": format_instant(record.time),
            "provider": record.provider,
            "token": f"...{record.token[-6:]}",
            "status": record.status,
            **({"reason": record.reason} if record.reason else {}),
            "payload": record.payload,
        }
        servers.received.clear()
        say(line)

    def show_mail(mail: ReceivedMail) -> None:
        servers.mail.received.clear()
        line = {"time": format_instant(mail.time), "provider": EMAIL, "status": mail.status}
        say(line | {"subject": mail.subject, "text": mail.text})

    def say(line: Mapping[str, object]) -> None:
        try:
            print(json.dumps(line), flush=True)
        except BrokenPipeError:
            stop.set()

    with (servers := Sandbox(directory, seconds, show, port=port)):
        file = Path(servers.settings["apns.ca_file"]).with_name("sandbox.toml")
        servers.mail.on_mail, values = show_mail, servers.settings | servers.mail.settings
        values |= servers.expo.settings | servers.webhook.settings | servers.slack.settings
        lines = (f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in values.items())
        file.write_text("".join(lines), encoding="utf-8")
        endpoint, p256dh, auth = servers.subscription()
        subscription = json.dumps({"endpoint": endpoint, "keys": {"p256dh": p256dh, "auth": auth}})
        typer.echo(
            f"The sandbox is running until Ctrl-C. Its settings are in {file}. Try:\n"
            f"  tocsin push --config {file} apns {'ab' * 32}\n"
            f"  tocsin push --config {file} email bob@example.com\n"
            f"  tocsin push --config {file} webpush '{subscription}'",
            err=True,
        )
        stop.wait()


@commands.command()
def vapid(
    file: Annotated[Path, typer.Argument(help="Where the private key goes.")] = Path("vapid.pem"),
) -> None:
    """Make a key pair for Web Push and print its public key. An existing key is kept."""
    from tocsin.connectors.providers.webpush.vapid import Vapid, new_private_key

    try:
        if file.exists():
            note = f"{file} exists already, and was kept. Its public key:"
        else:
            with open(file, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as key:
                key.write(new_private_key())
            note = f"Set webpush.key_file to {file}. Browsers subscribe with this public key:"
        public_key = Vapid("", file.read_bytes()).public_key
    except OSError as error:
        raise TocsinError(f"{file}: {error.strerror}") from None
    except ValueError as error:
        raise TocsinError(f"{file}: {error}") from None
    typer.echo(note, err=True)
    print(public_key)
