import pytest

from lifecycle.settings.model import Settings
from tests.production.watched import Dropped
from tests.support.services import wait_for
from workers import broker


@pytest.fixture(scope="module")
def earlier_worker_died_with_a_message(running_cluster, tmp_path_factory):
    settings = Settings(home=tmp_path_factory.mktemp("home"), broker_url=running_cluster.redis.url)
    with broker.create_app(settings) as app, app.connection_for_read() as connection:
        broker.send_webhooks_task(app)
        connection.default_channel.qos.restore_at_shutdown = False
        assert connection.default_channel.basic_get("icebin-sweep")
    assert running_cluster.redis.client.hlen("unacked")


@pytest.fixture(scope="module")
def worker(earlier_worker_died_with_a_message, start_worker):
    worker = start_worker(concurrency=1)
    worker.process.wait_until_ready()
    return worker


def test_a_busy_worker_leaves_messages_for_the_others(cluster, worker):
    running, waiting, redis = Dropped(cluster), Dropped(cluster), cluster.redis.client
    hold = running.purge_until_first_batch(worker)
    waiting.order_purge()
    sweeps = redis.llen("icebin-sweep")
    wait_for(lambda: redis.llen("icebin-sweep") > sweeps + 1, "sweeps to pile up")
    assert (redis.llen("icebin") > 0, redis.hlen("unacked")) == (True, 0)

    hold.release()
    running.expect_purged()
    waiting.expect_purged()


def test_a_warm_shutdown_finishes_the_batch_and_hands_the_job_back(cluster, worker):
    dropped = Dropped(cluster)
    hold = dropped.purge_until_first_batch(worker)
    worker.process.terminate()
    wait_for(lambda: not worker.process.is_ready(), "the worker to stop consuming")
    hold.release()
    assert worker.process.wait() == 0
    shown = dropped.shown
    assert (shown["job"]["state"], shown["job"]["tries"], shown["job"]["error"]) == ("pending", 0, None)
    assert shown["progress"]["files_deleted"] == len(dropped.table.data_files)
    assert dropped.files == set(dropped.table.files) - set(dropped.table.data_files)

    worker.process.start()
    dropped.expect_purged()
