"""Who is calling one of Icebin's own routes, and what they may do. The upstream guards the catalog's."""
