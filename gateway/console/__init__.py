"""The web console: pages rendered on the server, as one more client of the management API."""
