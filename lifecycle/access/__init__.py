"""Who may do what: roles, the bindings that give them, and API tokens."""
