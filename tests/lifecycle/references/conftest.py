from tests.workers.purge.indexed_lake import indexed  # noqa: F401
