"""`icebin demo`: the `story`, told on a `stage` with a real server and a real `engine`."""
