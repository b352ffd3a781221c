"""Whether a task's result is stale. Its *basis* is what it was made from: the tasks that it needs, and its inputs.

The database holds a basis as JSON, in `tasks.basis`. `needs` has, for each needed stage, the `members`, `done` and
`attempts` of the needed group, and `inputs` has the digest of each input.
"""

import functools
import json
from collections.abc import Mapping

RERUN = "a rerun was asked for"
REPLACED = "another command has run with its parameters since"
CHANGED_MEANWHILE = "a changed input was uploaded while its job was under way"
_HAS_RUN = "that it needs has run since"


def basis(needs: Mapping[str, list[int]] | None, inputs: Mapping[str, str | None]) -> str | None:
    """Return a basis as the database holds it. `needs` is `None` for a stage that does not have the key."""
    if needs is None and not inputs:
        return None
    return json.dumps({"needs": needs, "inputs": inputs}, sort_keys=True, separators=(",", ":"))


def stale_basis(reason: str) -> str:
    """Return the basis of a task that is to run again whatever else has changed."""
    return json.dumps({"stale": reason})


def has_other_inputs(stored: str | None, digests: Mapping[str, str | None]) -> bool:
    inputs = json.loads(stored or "{}").get("inputs", {})
    return any(inputs.get(name, digest) != digest for name, digest in digests.items())


@functools.lru_cache(maxsize=4096)
def why_stale(stored: str | None, current: str | None) -> str | None:
    """Return how the basis of a result differs from today's. What has only been added is no difference."""
    before, now = json.loads(stored or "{}"), json.loads(current or "{}")
    if "stale" in before:
        return str(before["stale"])
    reason = _changed_input(before.get("inputs", {}), now.get("inputs", {}))
    if reason or now.get("needs") is None:
        return reason
    return _changed_need(before.get("needs") or {}, now["needs"])


def _changed_input(before: dict[str, str | None], now: dict[str, str | None]) -> str | None:
    for name in sorted(before.keys() & now.keys()):
        if before[name] != now[name]:
            return f"its input {name} {'has changed' if now[name] else 'is missing or cannot be read'}"
    # An input that has only been renamed still has its content.
    removed = [name for name in before if name not in now and before[name] not in now.values()]
    added = [name for name in now if name not in before]
    return f"its input {removed[0]} has been replaced by {added[0]}" if removed and added else None


def _changed_need(before: dict[str, list[int]], now: dict[str, list[int]]) -> str | None:
    for stage, (members, *results) in before.items():
        if stage not in now:
            return f"it no longer needs {stage}"
        if members != now[stage][0]:
            return f"it now needs other tasks of {stage}"
        if results != now[stage][1:]:
            return f"a task of {stage} {_HAS_RUN}"
    return None


def why_stale_while_waiting(reason: str | None, awaited: str) -> str:
    """Return the reason for a task that needs unfinished tasks of `awaited`. `reason` is what `why_stale` has found."""
    if reason and not reason.endswith(_HAS_RUN):
        return reason
    return f"it needs tasks of {awaited} that get new results"
