"""Which tasks may start, and which are blocked, as the tasks that they need succeed or fail.

Tasks are never paired one by one. Those of a stage that have the same `by` values form a `Group`, which keeps counts.
Those of another stage that need the same groups form a `Cohort`, and start together. So the cost is linear in the
number of tasks.
"""

from collections.abc import Iterable, Mapping

import attrs

from cerulean_async.campaigns.values import GroupKey, Params, group_key

By = tuple[str, ...]


@attrs.define(eq=False)
class Group:
    """The tasks of one stage that have the same values for some parameters."""

    members: int = 0
    """The sum of the tasks' identities, which changes when one joins or leaves."""
    done: int = 0
    attempts: int = 0
    """The sum of the attempts of the tasks that are done, which rises when one has run again."""
    unfinished: int = 0
    failure: str | None = None
    """Names the first task that has failed, be it a member or one that a member needs."""
    is_abandoned: bool = False
    """Whether this run will not see all of them finish."""
    done_in: int = 0
    """The latest run that gave one of them its result, as far as that was known at the start."""
    cohorts: list["Cohort"] | None = None

    def wake_cohorts(self) -> None:
        for cohort in self.cohorts or ():
            cohort.inbox.append(cohort)


@attrs.define(eq=False)
class Cohort:
    """The tasks of one stage that need the same groups: one of each stage that it needs."""

    groups: tuple[Group, ...]
    inbox: list["Cohort"]
    """Where it tells its stage that it should be looked at again."""
    held: list[int] = attrs.Factory(list)
    is_watching: bool = False

    @property
    def failure(self) -> str | None:
        return next((group.failure for group in self.groups if group.failure), None)

    @property
    def is_ready(self) -> bool:
        return not any(group.unfinished or group.failure for group in self.groups)


@attrs.define
class Decisions:
    """What has become of tasks that were held."""

    ready: list[int] = attrs.Factory(list)
    blocked: dict[int, str] = attrs.Factory(dict)
    """For each task, the failure that blocks it."""
    abandoned: list[int] = attrs.Factory(list)


class StageNeeds:
    """One stage's place among the others: the groups that its tasks need, and those that they are members of."""

    def __init__(self, needs: Mapping[str, By], upstream: Mapping[str, "StageNeeds"], grouped_by: Iterable[By]) -> None:
        self.groups: dict[By, dict[GroupKey, Group]] = {by: {} for by in grouped_by}
        self.stale: set[int] = set()
        """The tasks whose result, or whose job under way, is stale."""
        self._needed = {stage: (by, upstream[stage].groups[by]) for stage, by in needs.items()}
        self._cohorts: dict[tuple[Group, ...], Cohort] = {}
        self._inbox: list[Cohort] = []
        self._no_needs = Cohort((), self._inbox)
        self._no_match = Group(unfinished=1, is_abandoned=True)  # A stage may not have its parameters yet.
        self._cohort_of: dict[int, Cohort] = {}
        self._groups_of: dict[int, tuple[Group, ...]] = {}

    def cohort_for(self, params: Params) -> Cohort:
        if not self._needed:
            return self._no_needs
        groups = tuple([found.get(group_key(params, by), self._no_match) for by, found in self._needed.values()])
        return self._cohorts.get(groups) or self._cohorts.setdefault(groups, Cohort(groups, self._inbox))

    def add(self, number: int, identity: bytes, params: Params, cohort: Cohort, done_in: int) -> None:
        """Enter a task as unfinished."""
        groups = []
        member = int.from_bytes(identity[:6])
        for by, found in self.groups.items():
            group = found.get(key := group_key(params, by) if by else ()) or found.setdefault(key, Group())
            group.members += member
            group.unfinished += 1
            if done_in > group.done_in:
                group.done_in = done_in
            groups.append(group)
        if groups:
            self._groups_of[number] = tuple(groups)
        if cohort.groups:
            self._cohort_of[number] = cohort

    def cohort_of(self, number: int) -> Cohort:
        return self._cohort_of.get(number, self._no_needs)

    def fingerprints(self, cohort: Cohort) -> dict[str, list[int]]:
        """Return, for each needed stage, which of its tasks the cohort needs, and which results they have."""
        return {
            stage: [group.members, group.done, group.attempts]
            for stage, group in zip(self._needed, cohort.groups, strict=True)
        }

    def awaited_stage(self, cohort: Cohort) -> str | None:
        return next((stage for stage, group in zip(self._needed, cohort.groups, strict=True) if group.unfinished), None)

    def finish(self, number: int, *, attempts: int = 0, failure: str | None = None) -> None:
        """Note that a task is done after so many attempts, or that a failure stands in its way."""
        self._cohort_of.pop(number, None)
        for group in self._groups_of.pop(number, ()):
            is_first_failure = failure and not group.failure
            # The database's thread may be reading the group. It takes the rest as final once none is unfinished.
            group.done += not failure
            group.attempts += attempts
            group.failure = group.failure or failure
            group.unfinished -= 1
            if is_first_failure or not group.unfinished:
                group.wake_cohorts()

    def abandon(self) -> None:
        """Note that the stage has ended for this run, so that no task waits for those that it has left unfinished."""
        for group in {group for groups in self._groups_of.values() for group in groups}:
            group.is_abandoned = True
            group.wake_cohorts()

    def hold(self, numbers: Iterable[int]) -> None:
        """Keep these tasks until `decide` has an answer for them."""
        for number in numbers:
            if not (cohort := self.cohort_of(number)).held:
                self._inbox.append(cohort)
            cohort.held.append(number)

    def decide(self) -> Decisions:
        """Return the held tasks that need wait no longer."""
        decisions = Decisions()
        for cohort in self._inbox:
            if failure := cohort.failure:
                decisions.blocked |= dict.fromkeys(cohort.held, failure)
            elif cohort.is_ready:
                decisions.ready += cohort.held
            elif any(group.is_abandoned for group in cohort.groups):
                decisions.abandoned += cohort.held
            else:
                _watch(cohort)
                continue
            cohort.held = []
        self._inbox.clear()
        return decisions


def _watch(cohort: Cohort) -> None:
    if not cohort.is_watching:
        cohort.is_watching = True
        for group in cohort.groups:
            group.cohorts = group.cohorts or []
            group.cohorts.append(cohort)


def describe_failure(stage: str, number: int) -> str:
    return f"needs #{number} of {stage}, which failed"
