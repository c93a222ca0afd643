from datetime import timedelta

import pytest

from lifecycle.errors import BadInput
from lifecycle.settings.loading import load_settings

FILE = 'port = 9000\nupstream = "http://127.0.0.1:1/"\n\n[jobs]\nlease = "2 min"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ICEBIN_HOME", str(tmp_path / "home"))
    return tmp_path


def test_flags_beat_variables_which_beat_the_file(folder, monkeypatch):
    (folder / "icebin.toml").write_text(FILE)
    assert load_settings({"port": None}).port == 9000
    monkeypatch.setenv("ICEBIN_PORT", "9001")
    assert load_settings().port == 9001
    settings = load_settings({"port": 9002})
    assert (settings.port, settings.upstream.url) == (9002, "http://127.0.0.1:1")


@pytest.mark.parametrize(
    "content",
    [
        FILE.encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        FILE.replace("\n", "\r").encode(),
        FILE.replace("[jobs]", "[Jobs]").replace("port", "PORT").encode(),
    ],
    ids=["bom", "powershell", "cr", "case"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(folder, content):
    (folder / "icebin.toml").write_bytes(content)
    settings = load_settings()
    assert (settings.port, settings.jobs.lease) == (9000, timedelta(minutes=2))


@pytest.mark.parametrize("roots", ["/a, s3a://b/c", '["file:///a/", {"url": "s3://b/c", "region": "eu"}]'])
def test_a_variable_holds_a_list_with_commas_or_as_json(monkeypatch, roots):
    monkeypatch.setenv("ICEBIN_STORAGE__ROOTS", roots)
    assert [root.url for root in load_settings().storage.roots] == ["/a/", "s3://b/c/"]


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("ICEBIN_PORT", "high", "port in ICEBIN_PORT"),
        ("ICEBIN_JOBS__LEASE", "30", "has no unit"),
        ("ICEBIN_JOBS__LEASE", "0", "jobs.lease .* longer than zero"),
        ("ICEBIN_STORAGE__ROOTS", "relative/path", "absolute path"),
        ("ICEBIN_STORAGE__ROOTS", "[oops", "storage.roots .* not a JSON list"),
        ("ICEBIN_STORAGE_ROOTS", "/a", "Did you mean ICEBIN_STORAGE__ROOTS"),
        ("ICEBIN_UPSTREAM", "localhost:8181", "http://"),
        ("ICEBIN_UPSTREAM", "http://me:hunter2@127.0.0.1", "no credentials"),
        ("ICEBIN_UPSTREAM", "http://:hunter2@127.0.0.1", "no credentials"),
        ("ICEBIN_UPSTREAM", "http://me:hunter2/x@127.0.0.1", "http://"),
        ("ICEBIN_OIDC__ISSUER", "http://me:hunter2/x@127.0.0.1", "http://"),
        ("ICEBIN_CONFIG", "nowhere.toml", "Cannot read nowhere.toml"),
    ],
)
def test_a_bad_variable_is_named_with_its_cause(monkeypatch, name, value, said):
    monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=said) as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("[storage]\nroot = ['/a']", "'storage.root' in icebin.toml. Did you mean storage.roots"),
        ("port = 1\r\n\r\n[ 'Jobs' ] # x\r\nSweep-Every = 30", "jobs.sweep_every in icebin.toml: .* no unit"),
        ("port = 1\njobs = {slice = '1m'}", "jobs.slice in icebin.toml: .* minutes or months"),
        (
            "\n[[storage.roots]]\nurl = '/a'\n[[storage.roots]]\nurl = 'b'",
            "storage.roots.1.url in icebin.toml",
        ),
        ("port = 1\nPort = 2", "icebin.toml sets port twice"),
        ("[jobs]\nlease = '9s'\n\nlease = '5s'\n", "icebin.toml is not valid TOML: .* overwrite .* line 4"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 2**21, "1 MiB"),
    ],
    ids=["misspelt", "ambiguous", "inline", "array", "twice", "repeated", "deep", "large"],
)
def test_a_bad_file_is_refused_with_its_cause(folder, content, said):
    (folder / "icebin.toml").write_text(content)
    with pytest.raises(BadInput, match=said):
        load_settings()


def test_a_file_with_bad_bytes_is_named(folder):
    (folder / "icebin.toml").write_bytes("# café\n".encode("latin-1"))
    with pytest.raises(BadInput, match=r"icebin\.toml is not valid TOML: .* can't decode"):
        load_settings()


def test_variables_that_kubernetes_sets_are_ignored(monkeypatch):
    monkeypatch.setenv("ICEBIN_SERVICE_HOST", "127.0.0.2")
    monkeypatch.setenv("ICEBIN_PORT_8181_TCP_ADDR", "127.0.0.2")
    assert load_settings().host == "127.0.0.1"


def test_what_kubernetes_sets_for_a_service_named_icebin_is_no_setting(monkeypatch):
    link = "tcp://127.0.0.1:80"
    for name, value in {"PORT": link, "PORT_80_TCP": link, "SERVICE_HOST": "h", "SERVICE_PORT": "80"}.items():
        monkeypatch.setenv(f"ICEBIN_{name}", value)
    assert load_settings().port == 8181
