"""The checks of `icebin doctor`. `runner` runs all of them, with one set of settings."""
