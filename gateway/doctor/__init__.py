"""`icebin doctor`: an `examination` runs the checks of each part, with one set of settings."""
