"""Settings: where they come from (`sources`) and what they may be (`model`)."""
