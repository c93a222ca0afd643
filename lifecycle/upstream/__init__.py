"""The client of the catalog that Icebin stands in front of."""
