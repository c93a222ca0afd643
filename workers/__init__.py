"""Background work: Celery tasks, the broker, purge jobs, planning and running purges, and webhooks."""

import lifecycle  # noqa: F401  # It installs the hook for released import paths.
