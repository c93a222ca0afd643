"""A new hold can cover files that an earlier purge kept, and that another has planned on erasing."""

from sqlmodel import col, select

from lifecycle import claims
from lifecycle.deletion import Deletion, Outcome, Phase
from lifecycle.ledger.changes import ChangeSet, combine
from lifecycle.ledger.reading import Moment
from lifecycle.rules.holds import Hold
from lifecycle.rules.rulebook import Rulebook
from lifecycle.rules.subjects import Subject
from lifecycle.states import State
from workers.jobs.job import Job
from workers.jobs.states import JobState
from workers.survey.dropped import pointing_into


def outdate_plans(moment: Moment, hold: Hold) -> ChangeSet:
    """It starts from the purges under way, since the closed deletions grow in number for ever."""
    only_this = Rulebook(policies=[], holds=[hold], tied=frozenset())
    covered = {
        other.id: other
        for purge in moment.all(select(Deletion).where(Deletion.state == State.PURGING))
        for other in pointing_into(moment, purge.directories)
        if other.outcome is Outcome.PARTIAL and only_this.ruling(Subject.of(other)).holds
    }
    return combine(claims.reclaim(moment, each) for each in (*covered.values(), *_being_planned(moment)))


def _being_planned(moment: Moment) -> list[Deletion]:
    """Their directories are not in the ledger yet, so any hold may concern them."""
    running = select(Job.deletion_id).where(Job.state == JobState.RUNNING)
    return [
        deletion
        for deletion in moment.all(select(Deletion).where(col(Deletion.id).in_(running)))
        if deletion.erases_files and (deletion.state, deletion.phase) != (State.PURGING, Phase.DROPPED)
    ]
