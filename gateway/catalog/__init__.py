"""The filter that engines take for their catalog: it forwards requests, and hides what is in the bin."""
