"""Follows an ordered purge until it ends, or until waiting longer makes no sense."""

import time
from datetime import UTC, datetime, timedelta

from cli.client import Client, Json
from cli.output import notices
from cli.output.progress import progress_bar
from cli.output.words import is_ahead, name_of, short_id
from cli.views.purges import ways_out
from lifecycle.errors import IcebinError, Refused, Unavailable
from lifecycle.text.words import plural, relative

# The server answers when the purge ends, or after this long with its progress.
_WAIT_SECONDS = 0.5
_SHORTEST_ROUND_SECONDS = 0.05
UNCLAIMED_SECONDS = 10.0
_TRIES_WORTH_WAITING = 3
_PAUSE_WORTH_WAITING = timedelta(seconds=2)


def wait_for_purge(api: Client, deletion: Json) -> None:
    """`deletion` is the answer to the order. Returns once there is a receipt for that order."""
    goes_on = f"The order to purge {name_of(deletion)} stands. See: icebin show {short_id(deletion)}"
    try:
        _follow(api, deletion)
    except KeyboardInterrupt:
        notices.tell("", goes_on)
        raise
    except Unavailable as error:
        error.add_note(goes_on)
        raise


def _follow(api: Client, ordered: Json) -> None:
    deletion = ordered
    asked_at, last_worked_on = 0.0, time.monotonic()
    told: set[str] = set()
    with progress_bar() as show_progress:
        # One that had kept its files is `purged` from the start. Only the receipt clears the order.
        while deletion["state"] != "purged" or deletion["ordered_by"]:
            now, job = time.monotonic(), deletion["job"]
            _require_hope(deletion, job)
            if job and (job["state"] == "running" or _is_backing_off(job)):
                last_worked_on = now
            if (news := _news(job, now - last_worked_on)) and news not in told:
                told.add(news)
                notices.warn(news)
            show_progress(deletion)
            time.sleep(max(asked_at + _SHORTEST_ROUND_SECONDS - now, 0))
            asked_at = time.monotonic()
            deletion = api.get(f"deletions/{deletion['id']}", wait=_WAIT_SECONDS)
    if ordered["ordered_by"] and deletion["closed_at"] == ordered["closed_at"]:
        see = f"See: icebin show {short_id(deletion)}"
        raise Refused(
            f"A hold or a minimum has called off the erasing of the files of {name_of(deletion)}. {see}"
        )


def _require_hope(deletion: Json, job: Json | None) -> None:
    name, state, job_state = name_of(deletion), deletion["state"], job and job["state"]
    see = f"See: icebin show {short_id(deletion)}"
    if state == "restored" or (state == "restoring" and job_state == "cancelled"):
        raise Refused(f"The purge was cancelled, because a restore of {name} came first. {see}")
    if deletion["held"] or is_ahead(deletion["keep_until"]):
        what = "a hold" if deletion["held"] else "a policy's minimum"
        raise Refused(
            f"The purge of {name} was stopped by {what}. {see}",
            code="held" if deletion["held"] else "minimum",
        )
    if state == "retained" and not deletion["ordered_by"]:
        raise Refused(f"The purge was cancelled, because {name} was extended or held. {see}")
    if job is None:
        return  # The sweep makes another.
    if job_state in ("blocked", "failed"):
        ended = "is blocked" if job_state == "blocked" else f"failed after {plural(job['tries'], 'attempt')}"
        error = IcebinError(f"The purge of {name} {ended}. {job['error']}", code=job["state"])
    elif job["tries"] >= _TRIES_WORTH_WAITING and _is_backing_off(job):
        error = IcebinError(
            f"The purge of {name} has failed {job['tries']} times. {job['error']}", code="retrying"
        )
        error.add_note(f"It goes on in the background, next {relative(job['due_at'])}.")
    else:
        return
    for way in ways_out(deletion, job):
        error.add_note(way)
    raise error


def _is_backing_off(job: Json) -> bool:
    pause = datetime.fromisoformat(job["due_at"]) - datetime.now(UTC)
    return job["state"] == "pending" and pause > _PAUSE_WORTH_WAITING


def _news(job: Json | None, unclaimed_seconds: float) -> str | None:
    if unclaimed_seconds >= UNCLAIMED_SECONDS:
        return "No worker has taken up the purge: all are busy, none runs, or purging is paused."
    if job and job["error"]:
        return f"An attempt failed, and will be repeated. {job['error']}"
    return None
