"""`icebin demo`: a `script` that runs in a `sandbox`, with a real server and a real `engine`."""
