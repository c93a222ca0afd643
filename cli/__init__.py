"""The `icebin` command."""

import lifecycle  # noqa: F401  # It installs the hook for released import paths.
