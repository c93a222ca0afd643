import pytest

from tests.support.issuer import Issuer


@pytest.fixture
def issuer():
    with Issuer() as running:
        yield running
