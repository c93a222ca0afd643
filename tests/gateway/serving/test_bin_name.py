"""A real namespace with the name of the bin's stops `serve` and fails `doctor`."""

import pytest
from pydantic import ValidationError

from gateway.serving.serve import serve
from lifecycle.errors import BadInput
from lifecycle.settings.model import GatewaySettings
from tests.gateway.doctor.harness import assert_found, changed, run_doctor


@pytest.mark.parametrize("embedded", [False, True])
def test_serve_does_not_start_over_a_real_namespace_of_that_name(stack, embedded):
    stack.catalog().create_namespace("Trash")
    settings = changed(stack.settings, port=0, gateway={"bin_namespace": "trash"})
    if embedded:
        settings = changed(settings, home=stack.folder, upstream={"url": None})
    with pytest.raises(BadInput, match=r"real namespace Trash.*gateway\.bin_namespace"):
        serve(settings, pytest.fail)


def test_the_doctor_checks_the_name_only_if_one_is_set(stack):
    settings = changed(stack.settings, gateway={"bin_namespace": "trash"})
    assert_found(run_doctor(stack.settings, "bin"))
    assert_found(run_doctor(settings, "bin"), "ok: may list and load")
    stack.catalog().create_namespace("trash")
    assert_found(run_doctor(settings, "bin"), "failed: has a real namespace trash")


@pytest.mark.parametrize("name", ["", "Bin", "a.b", "1st", "a" * 65, "icebin_" + "0" * 32])
def test_a_name_that_needs_quoting_or_is_reserved_is_refused(name):
    with pytest.raises(ValidationError, match="a name like recycle_bin"):
        GatewaySettings(bin_namespace=name)
