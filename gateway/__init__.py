"""What Icebin serves over HTTP: the catalog filter, the management API and the embedded catalog."""

import lifecycle  # noqa: F401  # It installs the hook for released import paths.
