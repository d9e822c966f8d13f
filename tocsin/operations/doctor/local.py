"""The checks of the settings: their values, the files that they name, and the mail server."""

import asyncio
from collections.abc import Iterator

from tocsin.connectors.providers import Providers
from tocsin.connectors.providers.advice import advice_for
from tocsin.connectors.providers.port import NoReply
from tocsin.connectors.providers.registry import SECTIONS
from tocsin.connectors.telemetry.setup import exporter_for
from tocsin.operations.doctor.findings import Finding, fault, fault_from, ok, warning
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.push import Answer
from tocsin.settings import Settings

_EVERY_ADDRESS = ("0.0.0.0", "::", "")


def check_settings(settings: Settings) -> list[Finding]:
    return list(_doubts(settings)) or [ok("settings", "valid")]


def _doubts(settings: Settings) -> Iterator[Finding]:
    kafka, worker, gateway = settings.kafka, settings.worker, settings.gateway
    try:
        exporter_for(settings.telemetry)
    except TocsinError as error:
        yield fault_from("settings", error, "install the telemetry extra")
    if kafka.sasl_mechanism in ("PLAIN", "OAUTHBEARER") and not kafka.tls:
        yield warning("settings", "Kafka's password travels in the clear", "set kafka.tls = true")
    if worker.host in _EVERY_ADDRESS and not worker.advertised_host:
        yield warning(
            "settings",
            "workers listen on every address, and so cannot say where to reach them",
            "set worker.advertised_host to each worker's own address",
        )
    asks_workers = gateway.jwt_secret or gateway.jwks_url or settings.console.key
    if asks_workers and worker.internal_key is None:
        yield warning(
            "settings",
            "tocsin serve cannot ask the workers for a person's state",
            "give it and every worker the same worker.internal_key",
        )
    if settings.rollout.percent < 100:
        yield warning(
            "settings",
            f"only {settings.rollout.percent:g}% of people are notified",
            "set rollout.percent = 100 when the rollout is over",
        )


def check_catalogues(settings: Settings) -> Iterator[Finding]:
    if settings.text.catalogues is None:
        return
    try:
        catalogues = settings.text.loaded
    except TocsinError as error:
        yield fault_from("catalogues", error, "correct the file, as docs/payloads.md describes")
        return
    yield ok("catalogues", f"valid: {', '.join(catalogues.by_locale)}")
    if lacking := catalogues.without_default():
        yield warning(
            "catalogues",
            f"text.default_locale lacks {', '.join(lacking[:10])}",
            "add them, or people with other languages get each preview's own text",
        )


async def check_credentials(settings: Settings) -> list[Finding]:
    """Check each provider separately, so that one bad file does not hide the next."""
    blank = Settings()
    nothing = {name: getattr(blank, name) for name in (*SECTIONS, "plugins")}
    sections = [{n: getattr(settings, n)} for n in SECTIONS if n not in ("email", "slack")]
    sections += [{"plugins": {name: table}} for name, table in settings.plugins.items()]
    findings = []
    for section in sections:
        try:
            async with Providers(settings.model_copy(update=nothing | section)) as providers:
                for state in providers.states():
                    message = f"{state.provider}: loaded, and not tried against the provider"
                    findings.append(ok("credentials", message))
        except TocsinError as error:
            remedy = "correct that setting or its file, as docs/providers.md describes"
            findings.append(fault_from("credentials", error, remedy))
    if settings.email.host:
        findings.append(await _check_mail(settings))
    if settings.slack.token or settings.slack.workspaces:
        findings += await _check_slack(settings)
    return findings or [
        warning(
            "credentials",
            "no provider is configured, so only live connections are notified",
            "set up apns, fcm or webpush, as docs/providers.md describes",
        )
    ]


async def _check_slack(settings: Settings) -> list[Finding]:
    from tocsin.connectors.providers.slack.provider import Slack

    try:
        slack = Slack(settings)
    except TocsinError as error:
        return [
            fault_from("credentials", error, "correct that setting, as docs/routes.md describes")
        ]

    async def check(setting: str, workspace: str | None) -> Finding:
        try:
            answer = await slack.try_out(workspace)
        except (NoReply, TimeoutError) as error:
            answer = Answer("retry", detail=str(error) or "no answer in time")
        if answer.result == "accepted":
            return ok("credentials", f"Slack takes {setting}")
        return fault("credentials", f"{setting}: {answer.detail}", advice_for(answer) or "check it")

    entries = settings.slack.workspaces.items()
    checks = [check(f"slack.workspaces.{name}.token", each.id or name) for name, each in entries]
    checks += [check("slack.token", None)] if settings.slack.token else []
    try:
        return await asyncio.gather(*checks)
    finally:
        await slack.close()


async def _check_mail(settings: Settings) -> Finding:
    from tocsin.connectors.providers.mail.provider import Smtp

    try:
        answer = await Smtp(settings).try_out()
    except TocsinError as error:
        return fault_from("mail", error, "correct that setting, as docs/mail.md describes")
    if answer.result == "accepted":
        return ok("mail", f"{settings.email.host} takes mail from email.sender")
    remedy = advice_for(answer) if answer.result == "config_error" else None
    return fault(
        "mail",
        f"{settings.email.host}: {answer.detail}",
        remedy or "check email.host, email.port and email.security",
    )
