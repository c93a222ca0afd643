"""Released names that Icebin no longer needs, as thin wrappers. Only the hook imports this module."""

from sqlalchemy import ColumnElement

from lifecycle.access.roles import Caller, Right
from lifecycle.ledger.changes import NOTHING, ChangeSet
from lifecycle.ledger.reading import Moment
from lifecycle.queries.lookup import lies_in
from lifecycle.rules.holds import Hold


def outdate_plans(moment: Moment, hold: Hold) -> ChangeSet:
    """Return the changes that running purges need for a new hold: none, since each batch checks the rules."""
    return NOTHING


def visible_to(caller: Caller) -> ColumnElement[bool]:
    """Return the condition that the caller may see a deletion."""
    return lies_in(caller.scopes(Right.VIEW))
