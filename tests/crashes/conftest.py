# Its compiled parts must be loaded before the clock is frozen, which replaces the types of dates.
import psycopg  # noqa: F401
import pytest

from tests.crashes.world import a_world

pytest.register_assert_rewrite("tests.crashes.books", "tests.crashes.model", "tests.crashes.scenarios")


@pytest.fixture(scope="module")
def lasting_world(tmp_path_factory):
    with a_world(tmp_path_factory.mktemp("world")) as world:
        yield world


@pytest.fixture
def world(lasting_world):
    lasting_world.empty()
    return lasting_world
