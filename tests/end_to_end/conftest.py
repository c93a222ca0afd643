import pytest

from tests.support.served import Served

pytest.register_assert_rewrite("tests.end_to_end.journey")


@pytest.fixture
def server(tmp_path):
    with Served(tmp_path) as served:
        yield served
