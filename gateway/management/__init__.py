"""The management API, of which the operator commands are a thin client."""
