"""Judges a finished soak by the files, the upstream and plain SQL, with none of Icebin's own code."""

import hashlib
import json
import os
from collections import defaultdict

from tests.soak.stories import BRIEF, LASTING

_UNFINISHED = """
    SELECT name, 'the deletion is ' || state AS what FROM deletion
    WHERE state IN ('dropping', 'restoring', 'purging')
       OR state = 'retained' AND NOT held AND (expires_at <= now() OR ordered_by IS NOT NULL)
    UNION ALL
    SELECT name, concat('its job is ', job.state, ': ', error)
    FROM purge_job job JOIN deletion ON deletion.id = deletion_id WHERE finished_at IS NULL
"""


def unfinished(cluster):
    return [f"{row['name']}: {row['what']}" for row in cluster.sql(_UNFINISHED)]


def problems(cluster, stories):
    """What is wrong, by the promise that it breaks."""
    entries = cluster.sql("SELECT * FROM audit_entry ORDER BY sequence")
    deletions, receipts = defaultdict(list), defaultdict(list)
    for deletion in cluster.sql("SELECT * FROM deletion WHERE state != 'aborted'"):
        deletions[deletion["name"]].append(deletion)
    for content in (json.loads(entry["text"]) for entry in entries):
        if content["action"] == "purged":
            receipts[content["deletion_id"]].append(content["details"])

    # A register whose answer never reached the ledger may yet make a twin, so purges spare its files.
    in_doubt = {
        claim["names"][0]["name"] for claim in cluster.sql("SELECT names FROM claim WHERE NOT landed")
    }

    found, expected_upstream = defaultdict(list), {}
    for story in stories:
        namespace, name = story.name.split(".")
        if story.neighbour:
            expected_upstream[f"{story.name}_neighbour"] = story.neighbour.metadata_location
        if len(deletions[name]) != 1:
            found["lost"].append(f"{story.name} has {len(deletions[name])} deletions")
            continue
        [deletion] = deletions[name]
        state = deletion["state"]
        if state not in story.may_end_as:
            found["lost"].append(f"{story.name} is {state} after '{story.plot}'")
        if state != "purged":
            listed_as = story.name if state == "restored" else f"{namespace}.icebin_{deletion['id']}"
            expected_upstream[listed_as] = story.table.metadata_location
        erased = state == "purged" and story.erases
        found["wrongly deleted"] += _missing(story.untouchable | ({} if erased else story.files))
        must_erase = story.erases and name not in in_doubt
        found["receipts"] += _receipt_problems(story, state, receipts[deletion["id"]], must_erase)
    differing = expected_upstream.items() ^ _upstream_tables(cluster).items()
    found["lost"] += [f"{name} in the upstream is not as expected" for name in sorted(dict(differing))]
    found["stuck"] += unfinished(cluster)
    found["stuck"] += [f"{process.name} has ended" for process in cluster.processes if not process.running]
    found["audit chain"] += _chain_problems(entries, *cluster.sql("SELECT sequence, hash FROM head"))
    return {promise: broken for promise, broken in found.items() if broken}


def _missing(files):
    return [path for path, size in files.items() if not os.path.isfile(path) or os.path.getsize(path) != size]


def _receipt_problems(story, state, receipts, must_erase):
    if len(receipts) != (state == "purged"):
        yield f"{story.name} is {state} and has {len(receipts)} receipts"
        return
    for receipt in receipts:
        gone = _missing(story.files)
        truth = (len(gone), sum(story.files[path] for path in gone))
        if (counted := (receipt["files_deleted"], receipt["bytes_deleted"])) != truth:
            yield f"{story.name}: the receipt has {counted} files and bytes, but {truth} are gone"
        left = story.files.keys() - gone
        if left and (receipt["outcome"] == "erased" or not receipt["kept"]):
            yield f"{story.name}: {len(left)} files are left, and the receipt does not say so"
        # Among a neighbour's files nobody can tell whose an uncommitted one is.
        excused = story.files.keys() - story.table.files.keys() if story.neighbour else set()
        if must_erase and left - story.untouchable.keys() - story.imported_late - excused:
            yield f"{story.name} ({story.layout}): {len(left)} files kept needlessly: {receipt['kept']}"


def _upstream_tables(cluster):
    """The metadata location of each table, parked or not, from the catalog itself."""
    tables = {}
    for namespace in (BRIEF, LASTING):
        path = f"/v1/namespaces/{namespace}/tables"
        for table in cluster.catalog.request("GET", path).ok()["identifiers"]:
            reply = cluster.catalog.request("GET", f"{path}/{table['name']}")
            tables[f"{namespace}.{table['name']}"] = reply.json.get("metadata-location")
    return tables


def _chain_problems(entries, head):
    previous = "0" * 64
    for number, entry in enumerate(entries, 1):
        content = json.loads(entry["text"])
        if (entry["sequence"], content["sequence"], content["previous"]) != (number, number, previous):
            yield f"entry {entry['sequence']} does not follow the one before"
            return
        previous = hashlib.sha256(entry["text"].encode()).hexdigest()
        if entry["hash"] != previous:
            yield f"entry {number} does not have the hash of its text"
    if (head["sequence"], head["hash"]) != (len(entries), previous):
        yield "the head is not the last entry"
