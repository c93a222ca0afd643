"""Settings: `sources` gathers them, `model` defines them, and `loading` checks the one against the other."""
