import pytest

from tests.compliance.office import Office


@pytest.fixture
def lake(tmp_path):
    with Office(tmp_path.resolve()) as office:
        yield office
