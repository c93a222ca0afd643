"""Each module has the pages and forms of one subject, and lists them in `ROUTES`."""
