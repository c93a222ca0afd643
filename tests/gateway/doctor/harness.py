import pytest

from gateway.doctor import runner
from gateway.doctor.checks import CheckContext
from lifecycle.settings.model import Settings


def run_doctor(settings, *checks, serving=False, dry_run=False):
    """The findings of the checks with these names, or of all."""
    with pytest.MonkeyPatch.context() as patch:
        if checks:
            every = runner._checks
            patch.setattr(runner, "_checks", lambda p: [c for c in every(p) if c.name in checks])
        found = runner.run_checks(CheckContext(settings, serving, dry_run)).findings
    for finding in found:
        assert "Unexpected" not in finding.message
        assert bool(finding.fix) == (finding.status in ("warning", "failed")), finding
    return found


def assert_found(findings, *expected):
    """Each is a status and a part of the message, such as `warning: is versioned`."""
    said = [f"{finding.status}: {finding.message}" for finding in findings]
    assert len(said) == len(expected), said
    for finding, each in zip(findings, expected, strict=True):
        status, _, part = each.partition(": ")
        assert finding.status == status and part in finding.message, said


def changed(settings, **values):
    given = settings.model_dump()
    for name, value in values.items():
        given[name] = given[name] | value if isinstance(value, dict) else value
    return Settings(**given)
