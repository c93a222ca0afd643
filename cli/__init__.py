"""The `icebin` command."""
