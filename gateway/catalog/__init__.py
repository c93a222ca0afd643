"""The visibility filter: what engines take for their catalog."""
