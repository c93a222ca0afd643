"""Released names that Icebin no longer needs, as thin wrappers. Only the hook imports this module."""

from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.reading import Moment
from lifecycle.rules.holds import Hold


def outdate_plans(moment: Moment, hold: Hold) -> ChangeSet:
    """Return the changes that running purges need for a new hold: none, since each batch checks the rules."""
    return NOTHING
