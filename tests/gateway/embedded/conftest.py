import uuid

import pytest
from pyiceberg.catalog.rest import RestCatalog

from tests.gateway.embedded.harness import serving


@pytest.fixture(scope="session")
def embedded_root(tmp_path_factory):
    return tmp_path_factory.mktemp("embedded").resolve()


@pytest.fixture(scope="session")
def api(embedded_root):
    with serving(embedded_root, client_config={"s3.region": "test-1"}) as running:
        yield running


@pytest.fixture
def client(api):
    with RestCatalog("embedded", uri=api.uri, warehouse="any") as catalog:
        yield catalog


@pytest.fixture
def ns(api):
    """A namespace that only this test uses."""
    name = f"ns_{uuid.uuid4().hex[:8]}"
    api.ok("POST", "namespaces", {"namespace": [name]})
    return name


@pytest.fixture
def folder(embedded_root, ns):
    """A place outside the warehouse that the catalog's storage can reach."""
    path = embedded_root / ns
    path.mkdir()
    return path
