import pytest

from lifecycle.ledger import schema
from lifecycle.ledger.store import Ledger


@pytest.fixture
def ledger(database_url):
    opened = Ledger(database_url)
    schema.upgrade(opened)
    yield opened
    opened.close()
