"""The ledger is Icebin's durable record of everything. It is written only through change sets."""
