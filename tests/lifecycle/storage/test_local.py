import errno
import os

import pytest

from lifecycle.storage.interface import FileKind, MissingFile, StorageError
from tests.lifecycle.storage.backends import file_kinds, scanned


@pytest.fixture
def outside(folder):
    directory = folder.base / "outside"
    (directory / "empty").mkdir(parents=True)
    (directory / "precious").write_bytes(b"keep")
    return directory


def deny(monkeypatch, function, name):
    """Permission bits do not bind root, who may be running the tests."""
    real = getattr(os, function)

    def guarded(path, *args, **options):
        if isinstance(path, str) and os.path.basename(path) == name:
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *args, **options)

    monkeypatch.setattr(os, function, guarded)


@pytest.mark.parametrize("swapped", ["t", "t/data"])
def test_a_link_swapped_in_after_planning_leads_nowhere(folder, outside, swapped):
    (outside / "data" / "empty").mkdir(parents=True)
    (outside / "data" / "precious").write_bytes(b"keep")
    before = set(outside.rglob("*"))
    planned = folder.storage.resolve(folder.put("t/data/precious", "u/file"))
    (folder.lake / swapped).rename(folder.base / "moved")
    (folder.lake / swapped).symlink_to(outside)

    with pytest.raises(StorageError, match="symbolic link"):
        folder.storage.delete(planned)
    with pytest.raises(StorageError, match="symbolic link"):
        folder.storage.prune(folder.root + "t/data/")
    with pytest.raises(StorageError, match="symbolic link"):
        scanned(folder.storage, folder.root + "t/data/")
    assert set(outside.rglob("*")) == before
    assert not (folder.lake / "u/file").exists()


def test_links_and_pipes_are_special_and_outlive_delete_and_prune(folder, outside):
    folder.put("t/file", "t/directory/kept")
    (folder.lake / "t/to-file").symlink_to(outside / "precious")
    (folder.lake / "t/to-directory").symlink_to(outside)
    (folder.lake / "t/dangling").symlink_to("nowhere")
    os.mkfifo(folder.lake / "t/pipe")
    special = {"to-file", "to-directory", "dangling", "pipe"}
    table = folder.root + "t/"

    files = scanned(folder.storage, table)
    assert file_kinds(files, table) == dict.fromkeys(special, FileKind.SPECIAL) | {
        "file": FileKind.FILE,
        "directory/kept": FileKind.FILE,
    }
    assert sorted(folder.storage.find([file.path for file in files])) == files
    with pytest.raises(StorageError, match=r"not a regular file.*2 more"):
        folder.storage.delete([table + name for name in (*special, "directory", "file")])
    folder.storage.prune(table)
    assert set(os.listdir(table)) == special | {"directory"}
    assert set(os.listdir(outside)) == {"empty", "precious"}


def test_names_that_are_not_utf8_are_special_and_escaped(folder):
    folder.put(os.fsdecode(b"bad\xff"), os.fsdecode(b"dir\xfe/file"), "caf\u00e9")
    assert file_kinds(scanned(folder.storage, folder.root), folder.root) == {
        "bad\\xff": FileKind.SPECIAL,
        "dir\\xfe/file": FileKind.SPECIAL,
        "caf\u00e9": FileKind.FILE,
    }


def test_read_refuses_a_pipe_or_directory_without_calling_it_missing(folder):
    os.mkfifo(folder.lake / "pipe")
    for path in (folder.root + "pipe", folder.root, str(folder.lake)):
        with pytest.raises(StorageError, match="not a regular file") as caught:
            folder.storage.read(path, 10)
        assert not isinstance(caught.value, MissingFile)


def test_an_unreadable_directory_is_an_error_and_never_empty(folder, monkeypatch):
    (path,) = folder.put("t/closed/file")
    deny(monkeypatch, "open", "closed")
    for attempt in (
        lambda: scanned(folder.storage, folder.root),
        lambda: folder.storage.find([path]),
        lambda: folder.storage.read(path, 10),
        lambda: folder.storage.delete([path]),
        lambda: folder.storage.prune(folder.root),
    ):
        with pytest.raises(StorageError, match=r"t/closed/.*Permission denied"):
            attempt()


def test_a_directory_whose_parent_is_not_writable_stays_and_is_no_failure(folder, monkeypatch):
    folder.put("t/data/", "pool/theirs")
    for name in ("t", "pool"):
        deny(monkeypatch, "rmdir", name)  # Linux says so before it looks whether the directory is empty.
        folder.storage.prune(f"{folder.root}{name}/")
    assert folder.directories() == {"t/", "pool/"}


def test_a_file_that_cannot_be_examined_is_not_taken_for_gone(folder, monkeypatch):
    paths = folder.put("closed")
    deny(monkeypatch, "lstat", "closed")
    deny(monkeypatch, "readlink", "closed")
    for attempt in (folder.storage.find, folder.storage.aliases):
        with pytest.raises(StorageError, match="Permission denied"):
            attempt(paths)


def test_one_failure_among_thousands_is_named_and_the_rest_go(folder, monkeypatch):
    paths = folder.put(*(f"t/p={i % 7}/{i}" for i in range(4_500)))
    pages = list(folder.storage.scan(folder.root))
    assert len(pages) > 1
    assert sorted(file.path for page in pages for file in page) == sorted(paths)
    deny(monkeypatch, "unlink", "4001")
    with pytest.raises(StorageError, match="4001: Permission denied"):
        folder.storage.delete(paths)
    assert folder.files() == {"t/p=4/4001"}
    assert [file.path for file in folder.storage.find(paths)] == [paths[4001]]


def test_find_sees_the_last_file_of_a_directory_and_then_none(folder):
    paths = folder.put(*(f"t/{i}" for i in range(50)))
    folder.storage.delete(paths[1:])
    assert [file.path for file in folder.storage.find(paths)] == paths[:1]
    folder.storage.delete(paths)
    assert folder.storage.find(paths) == []


def test_a_tree_deeper_than_any_path_or_stack_is_purged_without_leaking_descriptors(folder):
    descriptor = os.open(folder.lake, os.O_RDONLY)
    for _ in range(1_100):
        os.mkdir("deep", dir_fd=descriptor)
        above, descriptor = descriptor, os.open("deep", os.O_RDONLY, dir_fd=descriptor)
        os.close(above)
    os.close(os.open("file", os.O_CREAT | os.O_WRONLY, dir_fd=descriptor))
    os.close(descriptor)
    open_before = len(os.listdir("/dev/fd"))

    files = scanned(folder.storage, folder.root)
    assert [file.path for file in files] == [folder.root + "deep/" * 1_100 + "file"]
    assert folder.storage.find([files[0].path]) == files
    folder.storage.delete([files[0].path])
    folder.storage.prune(folder.root)
    assert os.listdir(folder.lake) == []
    assert len(os.listdir("/dev/fd")) <= open_before


def test_resolve_follows_links_in_directories_but_not_at_the_end_of_a_file(folder, outside):
    (folder.lake / "link").symlink_to(outside)
    lake = folder.lake
    expected = {
        f"file://{lake}/t/a": f"{lake}/t/a",
        f"file:{lake}//t/./a#1": f"{lake}/t/a#1",
        f"file://localhost{lake}/t/../../a": f"{folder.base}/a",
        f"{lake}/link/precious": f"{outside}/precious",
        f"{lake}/link/empty/a": f"{outside}/empty/a",
        f"{lake}/link/../a": f"{folder.base}/a",
        f"{lake}/link/..": str(folder.base),
        f"{lake}/link": f"{lake}/link",
        f"{lake}/link/": f"{outside}/",
        f"{lake}/t//": f"{lake}/t/",
        f"{lake}/\0/../../a": f"{folder.base}/a",
        f"{lake}/t\0/a": f"{lake}/t\0/a",
        f"{lake}/{'x' * 5000}/a": f"{lake}/{'x' * 5000}/a",
        "file:///a": "/a",
        "file:/a": "/a",
        "/": "/",
    }
    assert folder.storage.resolve(list(expected)) == list(expected.values())


def test_aliases_are_the_steps_of_each_chain_of_links(folder, outside):
    (plain,) = folder.put("t/plain")
    (folder.lake / "door").symlink_to(outside)
    (folder.lake / "t/first").symlink_to("second")
    (folder.lake / "t/second").symlink_to("../door/precious")
    (folder.lake / "t/loop").symlink_to("loop")
    table = folder.root + "t/"
    assert folder.storage.aliases([plain, table + "first", table + "none", table + "\0", table]) == [
        table + "second",
        f"{outside}/precious",
    ]
    assert folder.storage.aliases([table + "loop"]) == [table + "loop"]


def test_a_write_that_fails_leaves_nothing_behind(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match="No space left"):
        folder.storage.write(folder.root + "file", b"content")
    assert os.listdir(folder.lake) == []
