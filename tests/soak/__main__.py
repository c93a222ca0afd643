import argparse
import random
import signal
import sys
import time
from pathlib import Path

from tests.soak import checks
from tests.soak.run import new_cluster, soak
from tests.support.leftovers import no_process_left

_FIGURES = {
    "Deletions": "SELECT state, count(*) FROM deletion GROUP BY 1 ORDER BY 1",
    "Receipts": "SELECT outcome, count(*) FROM deletion WHERE state = 'purged' GROUP BY 1 ORDER BY 1",
    "Holds": """
        SELECT CASE WHEN released_at IS NULL THEN 'in time' ELSE 'too late' END, count(*) FROM hold GROUP BY 1
    """,
    "Purges halted": "SELECT 'by a hold', count(*) FROM audit_entry WHERE action = 'purge.halted'",
    "Jobs": "SELECT state, count(*) FROM purge_job GROUP BY 1 ORDER BY 1",
    "Totals": "SELECT id, value FROM total WHERE id IN ('files', 'job_retried') ORDER BY 1",
    "Purges that kept files": """
        SELECT 'for a register left in doubt', count(*) FROM audit_entry
        WHERE action = 'purged' AND strpos(text, '(being created)') > 0
    """,
    "Audit": "SELECT 'entries', count(*) FROM audit_entry",
}


def main():
    options = parse_arguments()
    # So that the cluster is stopped on these too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    print(f"Seed {options.seed}, {options.drops:,} drops.", flush=True)
    began, limit = time.monotonic(), 180 + 1.5 * options.drops
    with no_process_left(), new_cluster(options.folder) as cluster:
        soaked = soak(cluster, options.drops, options.seed, limit, lambda line: print(line, file=sys.stderr))
        problems = checks.problems(cluster, soaked.stories)
        figures = {name: [row.values() for row in cluster.sql(query)] for name, query in _FIGURES.items()}
    figures |= {"Faults": sorted(soaked.faults.items()), "Answers": soaked.answers.most_common()}
    for name, counts in figures.items():
        print(f"{name}: {', '.join(f'{what} ({count:,})' for what, count in counts)}")
    for promise, broken in problems.items():
        print(f"FAILED, {promise} ({len(broken):,}):", *broken[:20], sep="\n  ")
    print(f"{'Failed' if problems else 'Passed'} in {time.monotonic() - began:.0f} s.")
    return 1 if problems else 0


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.soak")
    parser.add_argument("--drops", type=int, default=1000, help="1000 unless given")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="random unless given")
    parser.add_argument("--folder", type=Path, help="a new folder in which to keep the logs and the tables")
    options = parser.parse_args()
    if options.drops < 1:
        parser.error("--drops must be at least 1")
    if options.folder and options.folder.exists():
        parser.error(f"{options.folder} exists. The soak purges only in a folder that it has made.")
    return options


sys.exit(main())
