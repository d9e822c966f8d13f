from tocsin.schemas.push import Answer
from tocsin.streams.sinks.attempts import Alerts
from tocsin.testing import Stack


def test_an_alert_comes_once_a_minute_for_each_provider_and_result(caplog):
    now = 0
    alerts = Alerts(lambda: now)
    for now in (0, 59, 60):
        for provider in ("apns", "fcm"):
            for result in ("config_error", "program_error", "retry", "throttled", "disable"):
                alerts.notice(provider, Answer(result, detail=f"at {now}"))
    assert [(record.levelname, record.getMessage()) for record in caplog.records] == [
        ("ERROR", f"a push to {provider} failed with a {result}: at {second}")
        for second in (0, 60)
        for provider in ("apns", "fcm")
        for result in ("config_error", "program_error")
    ]


def test_a_worker_raises_the_alert_and_names_no_token(kafka_service):
    with Stack(kafka_service) as stack:
        token = stack.add_phone("bob")
        stack.sandbox.answer("apns", "program_error")
        for todo_id in ("t1", "t2"):
            stack.send("todo.created", user_id="bob", todo_id=todo_id)
        stack.wait_until(lambda: len(stack.outcomes(outcome="failed")) == 2)
        log = stack.workers[0].log
    assert log.count("failed with a program_error: 400 BadCollapseId") == 1
    assert token not in log
