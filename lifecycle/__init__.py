"""The engine: deletions, their rules, the ledger that stores them, and the upstream client."""

from lifecycle.compat.hook import install

install()
