"""The released methods that have been renamed. Every start reads this, unlike the far longer table."""

# For each of today's modules: a class in it, a method's released name, and its name now.
RENAMED_METHODS: dict[str, list[tuple[str, str, str]]] = {
    "cli.demo.sandbox": [("Sandbox", "go_on_serving", "serve_forever")],
    "cli.demo.script": [("DemoScript", "tell", "run")],
    "gateway.catalog.config": [("Config", "readdresser", "address_rewriter")],
    "gateway.catalog.threads": [
        ("LedgerBreaker", "briefly", "run_with_timeout"),
        ("LedgerBreaker", "require_prompt", "fail_if_tripped"),
    ],
    "gateway.console.context": [("PageContext", "admit", "authenticate"), ("PageContext", "page", "render")],
    "gateway.events.recorder": [("Recorder", "witness", "record_answer")],
    "lifecycle.idempotency.writes": [("IdempotencyWithKey", "look", "load_key")],
    "lifecycle.ledger.store": [("GroupCommit", "take", "submit")],
    "lifecycle.references.dropped_tables": [
        ("DroppedTables", "survey", "scan_pending"),
        ("DroppedTables", "survey_damaged_again", "rescan_damaged"),
    ],
    "lifecycle.references.live_tables": [
        ("LiveTables", "sight", "scan"),
        ("LiveTables", "sight_one", "scan_one"),
    ],
    "lifecycle.references.scanner": [
        ("ReferenceScanner", "reach", "find_reach"),
        ("ReferenceScanner", "remember", "save_cache"),
    ],
    "lifecycle.storage.s3.listing": [("Listing", "among", "list_keys"), ("Listing", "below", "list_prefix")],
    "workers.jobs.lease": [("Lease", "claim", "acquire")],
    "workers.purge.planning": [
        ("ActivePlan", "require_no_newcomer", "require_no_arriving_table"),
        ("ActivePlan", "take_up", "record"),
    ],
}
