"""A policy goes by its warehouse's name, which a change of the settings can take away."""

from sqlmodel import select

from gateway.doctor.findings import Findings, ok, warning
from gateway.doctor.patient import Patient
from gateway.doctor.upstream import catalogs
from lifecycle.rules.policies import Policy
from lifecycle.upstream import warehouses


def warehouses_exist(patient: Patient) -> Findings:
    with patient.ledger() as ledger:
        policies = ledger.all(select(Policy))
        if all(policy.warehouse is None for policy in policies):
            return
        upstream = catalogs(patient)[0].upstream
        names = {warehouses.name_of(upstream, its) for its in warehouses.known_prefixes(ledger, upstream)}
    astray = (
        p for p in policies if p.warehouse and warehouses.canonical_name(upstream, p.warehouse) not in names
    )
    if idle := sorted(str(policy.named) for policy in astray):
        yield warning(
            f"Policies that cover no new drop, since no warehouse has that name: {'; '.join(idle)}.",
            f"Put the name back in upstream.warehouses, or set them again for: {', '.join(sorted(names))}. "
            "The old ones still cover what is in the bin.",
        )
    else:
        yield ok("Each warehouse that a policy names exists.")
