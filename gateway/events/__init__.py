"""The gateway's side of the events feed: recording what it forwards, and the route that serves the feed."""
