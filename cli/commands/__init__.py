"""The commands. Each one's docstring is its `--help`, and it returns its exit status unless that is 0."""
