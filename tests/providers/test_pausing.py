"""Configuration errors and wrong deploys cost neither tokens nor deliveries."""

import asyncio
import logging

import pytest

from tests.providers.support import a_push, a_target, results, send_all, until_accepted
from tocsin.connectors.providers import health, registry
from tocsin.schemas.push import Answer, ProviderState
from tocsin.testing.sandbox.credentials import PROJECT_ID, TOPIC


def alerts(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]


def paused(providers):
    return [state for state in providers.states() if state.paused_since]


@pytest.fixture
def no_probes(monkeypatch):
    monkeypatch.setattr(health, "FIRST_PROBE_SECONDS", 600)


async def test_a_config_error_fails_one_delivery_and_holds_the_rest(
    sandbox, connect, provider, caplog, no_probes
):
    providers = await connect(provider)
    sandbox.answer(provider, "config_error")
    burst = await send_all(providers, [a_target(sandbox, provider) for _ in range(30)])
    assert sorted(answer.result for answer in burst) == ["config_error"] + ["throttled"] * 29
    requests = len(sandbox.received)
    later = await providers.send(a_target(sandbox, provider), a_push())
    assert later.result == "throttled"
    assert later.retry_after > 0
    assert len(sandbox.received) == requests
    assert len(alerts(caplog)) == 1
    assert [state.detail[:3] for state in paused(providers)] == ["403"]


async def test_failed_probes_are_not_lost_and_it_resumes_by_itself(
    sandbox, connect, provider, caplog, quick_probes
):
    providers, target = await connect(provider), a_target(sandbox, provider)
    sandbox.answer(provider, "config_error")
    await providers.send(target, a_push())
    for standing, requests in (("config_error", 3), ("retry", 5)):
        sandbox.answer(provider, standing)
        while len(sandbox.received) < requests:
            assert (await providers.send(target, a_push())).result == "throttled"
            await asyncio.sleep(0.005)
    sandbox.restore()
    await until_accepted(providers, target)
    assert not paused(providers)
    assert len(alerts(caplog)) == 1


async def test_a_pause_is_for_one_app_and_environment(sandbox, connect, no_probes):
    providers = await connect("apns")
    broken = a_target(sandbox, "apns", app_id="chat", environment="sandbox")
    sandbox.answer("apns", "config_error", token=broken.token)
    await providers.send(broken, a_push())
    others = [
        a_target(sandbox, "apns", app_id="chat"),
        a_target(sandbox, "apns", app_id="mail", environment="sandbox"),
    ]
    assert results(await send_all(providers, others)) == {"accepted"}
    assert [(state.app_id, state.environment) for state in paused(providers)] == [
        ("chat", "sandbox")
    ]


WRONG_DEPLOYS = {
    "topic": ("apns", {"apns.topic": "com.example.other"}, TOPIC, "production"),
    "environment": ("apns", {}, TOPIC, "sandbox"),
    "sender": ("fcm", {"fcm.project_id": "other"}, PROJECT_ID, "production"),
}


@pytest.mark.parametrize("wrong", WRONG_DEPLOYS)
async def test_a_wrong_deploy_costs_no_token(sandbox, connect, caplog, quick_probes, wrong):
    provider, mistake, app, environment = WRONG_DEPLOYS[wrong]
    healthy = [a_target(sandbox, provider) for _ in range(1000)]
    for target in healthy:
        sandbox.bind(target.token, app, environment)
    providers = await connect(provider, mistake)
    for _ in range(3):
        assert results(await send_all(providers, healthy)) == {"throttled"}
    assert len(alerts(caplog)) == len(paused(providers)) == 1
    assert len(sandbox.received) < 1000
    mended = {"apns.production_url": sandbox.settings[f"apns.{environment}_url"]}
    assert results(await send_all(await connect(provider, mended), healthy)) == {"accepted"}


async def test_ten_minutes_of_a_wrong_deploy_disable_nothing(monkeypatch):
    monkeypatch.setattr(health, "EVIDENCE_SECONDS", 0)
    now, requests = 0.0, 0
    standing = health.Health(ProviderState("apns"), None, lambda: now)
    refusal = Answer("disable", "token_invalid", detail="400 BadDeviceToken", ambiguous=True)
    for attempt in range(60_000):
        now, token = attempt / 100, str(attempt % 1000)
        probe = standing.pause is not None
        if (answer := standing.hold(token)) is None:
            requests += 1
            answer = await standing.judge(token, refusal, probe=probe, deadline=now + 15)
        assert answer.result == "throttled"
    assert 100 < requests < 700


async def test_a_burst_of_gone_tokens_without_an_acceptance_is_not_believed(
    sandbox, connect, provider
):
    sandbox.answer(provider, "disable")
    everyone = [a_target(sandbox, provider) for _ in range(300)]
    assert results(await send_all(await connect(provider), everyone)) == {"throttled"}


async def test_a_trickle_of_gone_tokens_costs_three(sandbox, connect, quick_probes):
    providers = await connect("fcm")
    sandbox.answer("fcm", "disable")
    answers = [await providers.send(a_target(sandbox, "fcm"), a_push()) for _ in range(30)]
    assert [answer.result for answer in answers] == ["disable"] * 3 + ["throttled"] * 27


async def test_a_lone_gone_token_is_disabled_at_once(sandbox, connect, provider, quick_probes):
    providers = await connect(provider)
    sandbox.answer(provider, "disable")
    assert (await providers.send(a_target(sandbox, provider), a_push())).result == "disable"
    assert not paused(providers)


async def test_a_bad_first_token_pauses_nothing(sandbox, connect, caplog, quick_probes):
    providers, bad = await connect("apns"), a_target(sandbox, "apns", token="not-hex")
    for _ in range(25):
        assert (await providers.send(bad, a_push())).result == "throttled"
    assert (await providers.send(a_target(sandbox, "apns"), a_push())).result == "accepted"
    assert (await providers.send(bad, a_push())).result == "disable"
    assert not alerts(caplog)


async def test_a_few_bad_tokens_in_a_first_burst_are_disabled(sandbox, connect, monkeypatch):
    monkeypatch.setattr(health, "EVIDENCE_SECONDS", 10)
    burst = [a_target(sandbox, "apns") for _ in range(100)]
    for target in burst[:5]:
        sandbox.bind(target.token, "com.example.other")
    answers = await send_all(await connect("apns"), burst)
    assert [answer.reason for answer in answers[:5]] == ["topic_mismatch"] * 5
    assert results(answers[5:]) == {"accepted"}


async def test_retries_of_dead_tokens_cannot_keep_a_healthy_app_paused(monkeypatch):
    monkeypatch.setattr(health, "EVIDENCE_SECONDS", 0)
    now = 0.0
    standing = health.Health(ProviderState("fcm"), None, lambda: now)
    dead = [str(number) for number in range(50)]
    for token in dead:
        await standing.judge(token, Answer("disable", "sender_mismatch"), probe=False, deadline=15)
    assert standing.hold("healthy") is not None
    now += health.FIRST_PROBE_SECONDS
    assert sum(standing.hold(token) is None for token in dead) == 1
    assert standing.hold("healthy") is None
    standing.accepted(probe=True)
    assert standing.pause is None


async def test_a_subscription_for_another_key_does_not_pause_the_rest(sandbox, connect, no_probes):
    providers, stray = await connect("webpush"), a_target(sandbox, "webpush")
    await until_accepted(providers, a_target(sandbox, "webpush"))
    sandbox.answer("webpush", status=403, token=stray.token)
    assert results(await send_all(providers, [stray] * 10)) == {"config_error"}
    assert not paused(providers)
    sandbox.answer("webpush", status=403)
    await send_all(providers, [a_target(sandbox, "webpush") for _ in range(10)])
    assert paused(providers)


async def test_states_are_bounded(sandbox, connect, monkeypatch):
    monkeypatch.setattr(registry, "MAX_STATES", 5)
    providers = await connect("fcm")
    assert providers.states() == [ProviderState("fcm")]
    await send_all(providers, [a_target(sandbox, "fcm", app_id=str(n)) for n in range(9)])
    assert [state.app_id for state in providers.states()] == list("45678")
    assert all(state.last_accepted for state in providers.states())


async def test_a_provider_is_failing_from_its_first_retry_until_it_accepts(
    sandbox, connect, provider
):
    def failing():
        return [each.failing_since for each in providers.states() if each.failing_since]

    providers, target = await connect(provider), a_target(sandbox, provider)
    sandbox.answer(provider, "retry")
    await providers.send(target, a_push())
    [since] = failing()
    await providers.send(target, a_push())
    assert failing() == [since]
    sandbox.restore()
    await until_accepted(providers, target)
    assert not failing()
