"""What Icebin serves over HTTP: the catalog filter, the management API and the embedded catalog."""
