"""Marks the tests that `make test` leaves to `make test-slow`."""

import pytest

_FILES = (
    "tests/crashes/test_every_step.py",
    "tests/end_to_end/test_installed.py",
    "tests/end_to_end/test_journey.py",
    "tests/gateway/console/test_browser.py",
    "tests/lifecycle/iceberg/test_java.py",
    "tests/workers/purge/test_any_layout.py",
    "tests/workers/purge/test_bounds.py",
)
# These variants repeat a test that also runs on local files, or in a large catalog on SQLite.
_REPEATS = (("lake", "s3"), ("catalog_size", "small"), ("indexed", "small"), ("indexed", "large-postgresql"))


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes long, or repeats another test on a second backend")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if item.nodeid.startswith(_FILES) or any(params.get(name) == value for name, value in _REPEATS):
            item.add_marker(pytest.mark.slow)
