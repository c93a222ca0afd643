"""Iceberg's REST compatibility kit, run against the upstream directly and through Icebin."""

import json
import subprocess

import pytest

from tests.engines.deployment import deployed
from tests.engines.reference_catalog import ReferenceCatalog, reference_command
from tests.support.java import QUICK_START


def run_kit(url, folder):
    """{test: {status, cause}}"""
    folder.mkdir()
    settings = {
        "uri": url,
        "java.io.tmpdir": folder,
        # Parked names then leave some pages short or empty.
        "rest-page-size": 2,
        # A 5xx should fail its test, and not be retried for half a minute first.
        "rest.client.max-retries": 1,
        # Otherwise JUnit deletes the metadata files of views that the kit drops only before its next test.
        # This upstream cannot rename such a view, so Icebin refuses that drop. See docs/engines.md.
        "junit.jupiter.tempdir.cleanup.mode.default": "NEVER",
    }
    options = [*QUICK_START, *(f"-D{name}={value}" for name, value in settings.items())]
    command = reference_command("icebin.RunKit", folder / "results.json", jvm_options=options)
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "results.json").read_text())


def passed(results):
    return {test for test, result in results.items() if result["status"] == "SUCCESSFUL"}


@pytest.mark.timeout(900)
def test_whatever_passes_against_the_upstream_passes_through_icebin(tmp_path):
    with ReferenceCatalog() as upstream:
        direct = run_kit(upstream.url, tmp_path / "direct")
    with deployed() as lake:
        through = run_kit(lake.url, tmp_path / "through")
        log = lake.served.log

    # Otherwise a kit that hardly ran would agree with anything.
    assert len(passed(direct)) >= 140, direct
    assert {test: through.get(test) for test in passed(direct) - passed(through)} == {}
    assert "Traceback" not in log
