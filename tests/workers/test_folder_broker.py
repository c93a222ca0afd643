import errno
import shutil
from pathlib import Path

from lifecycle.settings.model import Settings
from workers import broker


def received(app):
    with app.connection_for_read() as connection:
        channel = connection.channel()
        messages = iter(lambda: channel.basic_get("icebin", no_ack=True), None)
        return [message.decode()[0] for message in messages]


def test_messages_hold_only_a_job_id_and_arrive_in_order(tmp_path):
    app = broker.create_app(Settings(home=tmp_path))
    for job_id in "abc":
        broker.wake(app, job_id)
    assert received(app) == [["a"], ["b"], ["c"]]


def test_the_broker_outlives_its_folder_and_a_broken_message(tmp_path):
    app = broker.create_app(Settings(home=tmp_path))
    broker.wake(app, "lost")
    shutil.rmtree(tmp_path / "broker")
    assert received(app) == []
    broker.wake(app, "later")
    (tmp_path / "broker" / "0_cut.icebin.msg").write_text("")
    assert received(app) == [["later"]]


def test_a_full_disk_leaves_no_draft(tmp_path, monkeypatch):
    def write_nothing(file, _text):
        file.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", write_nothing)
    broker.wake(broker.create_app(Settings(home=tmp_path)), "unsent")
    assert list((tmp_path / "broker").iterdir()) == []
