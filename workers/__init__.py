"""The work that follows a deletion: purge jobs, their planner, storage, and the reconciler."""
