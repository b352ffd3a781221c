"""The resources that a stage should ask for next time. docs/campaign-report.md has the rule; keep the two in step."""

import math
from collections.abc import Callable, Mapping

import attrs

from cerulean_async.campaigns.html_report import wording
from cerulean_async.campaigns.html_report.measures import CPUS, MEMORY, TIME, Measure, Sample
from cerulean_async.jobs import Outcome
from cerulean_async.text import counted

_MARGIN = 1.25
_AFTER_EXHAUSTION = 2
_LARGEST = 2**31 - 1  # Schedulers keep limits in 32 bits.
_CPU_TOLERANCE = 0.1  # A program with one thread can be measured at a little over one CPU.


@attrs.frozen
class Suggestion:
    """What to ask for of one resource, and why. With no `value`, the key is left out."""

    value: int | None
    reason: str
    is_lower_bound: bool = False
    """Whether tasks ran out of it and never succeeded, so that this may still be too little."""


@attrs.frozen
class Advice:
    time: Suggestion
    memory: Suggestion
    cpus: Suggestion

    @property
    def line(self) -> str | None:
        """The line for the campaign file, if anything is known."""
        items = []
        if self.cpus.value:
            items.append(f"cpus: {self.cpus.value}")
        if self.memory.value:
            items.append(f"mem: {_spell_memory(self.memory.value)}")
        if self.time.value:
            items.append(f"time: {_spell_time(self.time.value)}")
        return f"resources: {{{', '.join(items)}}}" if items else None


def advise(samples: Mapping[Measure, list[Sample]], *, has_several_nodes: bool = False) -> Advice:
    """`samples` are those of one stage, in the order of their submits."""
    return Advice(
        time=_limit(TIME, samples[TIME], _round_time),
        memory=_limit(MEMORY, samples[MEMORY], _round_memory),
        cpus=_cpus(samples[CPUS], has_several_nodes),
    )


def _limit(measure: Measure, samples: list[Sample], round_up: Callable[[float], int]) -> Suggestion:
    successes = [each for each in samples if each.outcome == Outcome.SUCCEEDED]
    exhausted = [each for each in samples if each.outcome == measure.exhausted]
    measured = [each for each in successes if each.used is not None]
    asked = max((each.asked or 0 for each in successes or samples), default=0)
    # A task's need is known once it has succeeded after its last job that ran out.
    last = {each.task: each for each in samples if each.outcome in (Outcome.SUCCEEDED, measure.exhausted)}
    unsolved = [each for each in last.values() if each.outcome != Outcome.SUCCEEDED]

    needs = _needs(measure, samples, exhausted, unsolved)
    need, reason = max(needs, default=(0.0, ""))
    doubt = _doubt(measure, len(successes), len(measured), exhausted)
    if doubt and (need <= asked if asked else not any(map(_too_little, exhausted))):
        kept = "this is what was asked" if asked else "there is no advice"
        return Suggestion(asked or None, f"{doubt}, so {kept}.", bool(unsolved))
    value = round_up(need)
    if asked and need <= asked:
        value = min(value, asked)  # Rounding alone is no reason to ask for more.
    return Suggestion(min(value, _LARGEST), reason + _remark(measure, measured, value, round_up), bool(unsolved))


def _needs(
    measure: Measure, samples: list[Sample], exhausted: list[Sample], unsolved: list[Sample]
) -> list[tuple[float, str]]:
    """Return each amount that the jobs call for, with its reason."""
    needs = []
    if used := [each.used for each in samples if each.used is not None]:
        reason = f"The most that a job used, {measure.show(max(used))}, plus a quarter and rounded up."
        needs.append((max(used) * _MARGIN, reason))
    if most := max(map(_too_little, exhausted), default=0):
        reason = f"A job {measure.exhausted_words} with {measure.show(most)}; this is that plus a quarter, rounded up."
        needs.append((most * _MARGIN, reason))
    if most := max(map(_too_little, unsolved), default=0):
        reason = (
            f"{counted(len(unsolved), 'task')} {measure.exhausted_words} and did not succeed since, so the "
            f"need is only known to exceed {measure.show(most)}. This is twice that, rounded up."
        )
        needs.append((most * _AFTER_EXHAUSTION, reason))
    return needs


def _too_little(sample: Sample) -> float:
    """Return what a job that ran out is known to have needed more than, or 0."""
    return sample.limit or sample.used or 0


def _doubt(measure: Measure, successes: int, measured: int, exhausted: list[Sample]) -> str | None:
    """Return why the measurements do not allow asking for less."""
    if unknown := sum(not _too_little(each) for each in exhausted):
        return f"{counted(unknown, 'job')} {measure.exhausted_words} at a limit that is not known"
    if not successes:
        return "No job has succeeded"
    if measured * 2 < successes:
        return f"It was measured for {measured:,} of {counted(successes, 'successful job')}"
    return None


def _remark(measure: Measure, measured: list[Sample], value: int, round_up: Callable[[float], int]) -> str:
    """Return a further sentence if the advice may be more than most tasks need."""
    if measure is TIME and (over := sum(0 < each.limit * _MARGIN < (each.used or 0) for each in measured)):
        return f" {counted(over, 'job')} succeeded well past the limit; if by requeuing, keep the limit."
    used = sorted(each.used or 0 for each in measured)
    if len(used) >= 20 and (usual := round_up(used[math.ceil(len(used) * 0.95) - 1] * _MARGIN)) * 2 <= value:
        return f" {measure.show(usual)} would do for 95% of the successful jobs."
    return ""


def _cpus(samples: list[Sample], has_several_nodes: bool) -> Suggestion:
    if has_several_nodes:  # `cpus` is for one process, and the figures are for the whole job.
        return Suggestion(None, "Jobs had several nodes, so keep your cpus and nodes.")
    if not (asked := max((each.asked or 0 for each in samples), default=0)):
        return Suggestion(None, "It is not known how many were asked for, so there is no advice.")
    successes = [each for each in samples if each.outcome == Outcome.SUCCEEDED]
    measured = sum(each.used is not None for each in successes)
    if doubt := _doubt(CPUS, len(successes), measured, []):
        return Suggestion(asked, f"{doubt}, so this is what was asked.")
    busiest = max(each.used or 0 for each in samples)
    enough = max(1, math.ceil(busiest - _CPU_TOLERANCE))
    reason = f"The busiest job kept {wording.cpus(busiest)} busy on average"
    if enough * 2 <= asked:
        return Suggestion(enough, f"{reason}, of {asked:,}. With fewer, any parallel phase takes longer.")
    return Suggestion(asked, f"{reason}, so this is what was asked.")


def _round_time(seconds: float) -> int:
    return _round_up(seconds, 300 if seconds <= 3600 else 900 if seconds <= 6 * 3600 else 3600)


def _round_memory(megabytes: float) -> int:
    return _round_up(megabytes, 256 if megabytes <= 2048 else 512 if megabytes <= 8192 else 1024)


def _round_up(value: float, step: int) -> int:
    return max(1, math.ceil(value / step)) * step


def _spell_time(seconds: int) -> str:
    counts = {"h": seconds // 3600, "m": seconds // 60 % 60, "s": seconds % 60}
    return "".join(f"{count}{unit}" for unit, count in counts.items() if count)


def _spell_memory(megabytes: int) -> str:
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"
