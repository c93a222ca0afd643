from contextlib import ExitStack, nullcontext

import pytest

from tests.workers.purge.indexed_lake import as_a_large_catalog, indexed  # noqa: F401
from tests.workers.purge.lake import Lake


@pytest.fixture
def open_lake(tmp_path):
    with ExitStack() as exits:
        yield lambda **options: exits.enter_context(Lake(tmp_path.resolve(), **options))


@pytest.fixture
def local(open_lake):
    return open_lake()


@pytest.fixture
def s3(open_lake, minio):
    return open_lake(minio=minio)


@pytest.fixture(params=["local", "s3"])
def lake(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["small", "large"])
def catalog_size(request):
    """With a scan for each plan, as in a small catalog, and with the index alone."""
    with as_a_large_catalog() if request.param == "large" else nullcontext():
        yield request.param
