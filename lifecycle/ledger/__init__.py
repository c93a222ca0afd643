"""The ledger: the one durable record of everything, written only through change sets."""
