import pytest

from tests.lifecycle.storage.backends import Bucket, Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path.resolve())


@pytest.fixture
def bucket(minio):
    return Bucket(minio)


@pytest.fixture
def versioned(minio):
    return Bucket(minio, versioned=True)


@pytest.fixture
def lockable(minio):
    return Bucket(minio, locked=True)
