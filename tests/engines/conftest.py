import re

import pytest

from tests.engines.deployment import deployed
from tests.engines.spark import spark_session


@pytest.fixture(scope="session")
def lake():
    """Icebin with its default settings, over a local warehouse."""
    with deployed() as deployment:
        yield deployment


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    with spark_session(tmp_path_factory.mktemp("spark")) as session:
        yield session


@pytest.fixture
def ns(request):
    """A name for a namespace that no other test uses."""
    return re.sub(r"\W", "_", request.node.name.removeprefix("test_")).lower()
