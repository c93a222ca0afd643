"""Twins: tables that share a UUID, and so their files, because one was registered from the other."""

from sqlmodel import col, select

from lifecycle.claims import Claim
from lifecycle.deletion import Deletion
from lifecycle.ledger.reading import Reader
from lifecycle.names import TableName, parked_id
from lifecycle.upstream.client import Upstream
from workers.survey.live import Place
from workers.survey.records import StoredSurvey


def live_twin(
    ledger: Reader, upstream: Upstream, deletion: Deletion, but: TableName | None
) -> TableName | None:
    """Looks where the last survey, or a claim since, saw that UUID, and follows renames from there."""
    if deletion.uuid is None:
        return None
    survey = ledger.first(select(StoredSurvey))
    places = {
        Place(sighting["prefix"], TableName.from_json(sighting["table"]))
        for sighting in (survey.sightings if survey else ())
        if sighting["uuid"] == deletion.uuid
    }
    places |= {Place(c.prefix, c.owner) for c in ledger.all(select(Claim).where(Claim.uuid == deletion.uuid))}
    places = {place for place in places if place.prefix == deletion.prefix}
    if places:
        for claim in ledger.all(select(Claim).where(col(Claim.uuid).is_(None)).order_by(col(Claim.made_at))):
            if Place(claim.prefix, claim.tables[0]) in places:
                places.add(Place(claim.prefix, claim.owner))
    for prefix, table in sorted(places):
        entry = None if table == but or parked_id(table.name) else upstream.catalog(prefix).find(table)
        if entry and entry.uuid == deletion.uuid:
            return table
    return None
