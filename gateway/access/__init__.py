"""Finds out who is calling one of Icebin's own routes. The upstream guards those of the catalog."""
