"""How things reach the screen. What is said about each kind of thing is in `cli.views`."""
