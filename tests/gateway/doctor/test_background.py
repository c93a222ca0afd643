"""Whether a worker takes messages is told apart from whether the queue is empty."""

import pytest

from gateway.doctor import background
from tests.gateway.doctor.harness import assert_found, changed, run_doctor
from workers import broker


@pytest.fixture(params=["folder", "redis"])
def backlog(request, settings):
    """Settings whose broker holds older messages, and a way to take the next one as a worker would."""
    settings.home.mkdir()
    if request.param == "redis":
        settings = changed(settings, broker_url=request.getfixturevalue("redis_server").url)
    with broker.create_app(settings) as app, app.connection_for_read() as connection:
        for _ in range(3):
            broker.send_webhooks_task(app)
        yield settings, app, lambda: connection.default_channel.basic_get("icebin-sweep", no_ack=True)


@pytest.mark.parametrize(
    ("taking", "expected"), [(True, "ok: A worker took"), (False, "failed: No worker took")]
)
def test_a_queue_that_never_empties_is_well_only_if_messages_leave_it(backlog, monkeypatch, taking, expected):
    settings, app, take = backlog

    def after_one_beat(condition):
        broker.send_webhooks_task(app)
        assert not taking or take()
        return condition()

    monkeypatch.setattr(background, "_wait_until", after_one_beat)
    assert_found(run_doctor(settings, "workers", serving=True), expected)
