"""Finding the finished jobs that must stay, as an unfinished job depends on them."""

import collections
import math
import re
from collections.abc import Collection, Sequence

import attrs

from cerulean_async.concurrency import clock, cooperatively
from cerulean_async.jobs import JobStatus
from cerulean_async.schedulers.engine.list_jobs import JobLister
from cerulean_async.schedulers.engine.record import Record, RecordStore, TaskName
from cerulean_async.schedulers.shell import shell_code

_PAIR = re.compile(r"^([0-9a-f]{20}|\?) ([0-9a-f]{20})$", re.MULTILINE)
_TAGS_PER_TRIP = 10_000
_CHILDREN_PER_CHECK = 2000
_SEARCH_LASTS = 10  # After so many seconds, the records that are new since a search are searched too.


@attrs.define
class Children:
    """What the children of some submissions mean for their removal."""

    needed: set[TaskName] = attrs.Factory(set)
    """The parents of the unfinished ones."""
    finished: dict[str, list[str]] = attrs.Factory(dict)
    """By a parent's tag, the tags of its children that can never run again."""


class ChildFinder:
    """Serves one `prune`, or one batch of `forget`.

    A record names its children. One from an earlier release does not, so all records are searched for those.
    """

    def __init__(self, store: RecordStore, lister: JobLister) -> None:
        self._store = store
        self._lister = lister
        self._searched: set[str] = set()
        self._searched_at = -math.inf
        self._found: dict[str, set[str]] = collections.defaultdict(set)
        """By a parent's tag, the children that the searches have found."""

    async def children_of(self, parents: Collection[Record]) -> Children:
        tags = set()
        if unlisted := [parent.tag for parent in parents if not parent.header.lists_children]:
            await self._search()
            tags = {child for parent in unlisted for child in self._found.get(parent, ())}
        listed = await self._ask("cr_list_children", [parent.tag for parent in parents])
        ordered = sorted(tags.union(child for _, child in listed))

        children = Children()
        finished: set[str] = set()
        for start in range(0, len(ordered), _CHILDREN_PER_CHECK):
            records = await self._lister.read_records(ordered[start : start + _CHILDREN_PER_CHECK])
            jobs = await self._lister.jobs_of(records)
            unfinished = {job.tag for job in jobs if job.status is not JobStatus.DONE}
            unsure = {job.tag for job in jobs if job.presumed or (job.entry and job.entry.may_restart)}
            finished.update(filter(None, {job.tag for job in jobs} - unfinished - unsure))
            for record in records:
                if not record.owner or record.tag in unfinished:
                    children.needed.update((parent.tag, parent.task) for parent in record.parents)
        for parent, child in listed:
            if child in finished:
                children.finished.setdefault(parent, []).append(child)
        return children

    async def _search(self) -> None:
        if clock.now() - self._searched_at < _SEARCH_LASTS:
            return
        tags = [tag for tag in (await self._store.tags())[0] if tag not in self._searched]
        self._searched.update(tags)
        async for parent, child in cooperatively(await self._ask("cr_search_children", tags)):
            if parent == "?":
                self._searched.discard(child)
            else:
                self._found[parent].add(child)
        self._searched_at = clock.now()

    async def _ask(self, function: str, tags: Sequence[str]) -> list[tuple[str, str]]:
        """The pairs of parent and child that a function of children.sh prints."""
        pairs = []
        for start in range(0, len(tags), _TAGS_PER_TRIP):
            some = tags[start : start + _TAGS_PER_TRIP]
            lines = "\n".join(some)
            command = f"{shell_code('login/children.sh')}printf '%s\\n' '{lines}' | {function}"
            trip = await self._store.run(command, "read", files=len(some))
            pairs += _PAIR.findall(trip.replies[0].stdout)
        return pairs
