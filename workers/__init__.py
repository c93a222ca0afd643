"""The work that follows a deletion: purge jobs, their planner, storage, and the reconciler."""

import lifecycle  # noqa: F401  # It installs the hook for released import paths.
