"""What each run of a task has measured of itself. shell/job/usage.sh writes those lines."""

import attrs


@attrs.frozen
class Reading:
    """A run's figures at one moment, in seconds since it began."""

    wall_time: float
    cpu_time: float | None
    """Without that of the orphans."""


@attrs.define
class Run:
    """One start of a task's command."""

    started_at: int
    ended_at: int | None = None
    """When the command returned, if job.sh lived to note that."""
    cpus: int | None = None
    nodes: int = 1
    queue_name: str | None = None
    starts_steps: bool = False
    """Whether it has the scheduler's daemons start processes, as `srun` does. They are not the command's children."""
    saw_steps: bool = False
    """Whether the samples included such processes."""
    last_sample: Reading | None = None
    at_end: Reading | None = None
    peak_kib: int = 0
    orphans_cpu_time: float = 0
    """What samples had seen of the processes that ended with nobody waiting for them."""
    doubtful_cpu_time: float = 0
    """The most that those can have used after their last sample."""

    @property
    def is_spread(self) -> bool:
        """Whether the job itself cannot know all of its CPU time."""
        return self.nodes > 1 or self.starts_steps

    def read_launch(self, words: list[str]) -> None:
        """Read `PID CPUS NODES SPREAD QUEUE`. Format 1 has none of them."""
        if words:
            _, cpus, nodes, spread, queue, *_ = words
            self.queue_name = None if queue == "-" else queue
            self.cpus = None if cpus == "-" else int(cpus)
            self.nodes = int(nodes)
            self.starts_steps |= spread != "-"

    def read_usage(self, words: list[str]) -> Reading:
        """Read `WALL CPU PEAK SPREAD ORPHANS DOUBT`, and return the times."""
        wall, cpu, peak, spread, orphans, doubt, *_ = words
        self.orphans_cpu_time = max(self.orphans_cpu_time, int(orphans) / 100)
        self.doubtful_cpu_time = max(self.doubtful_cpu_time, int(doubt) / 100)
        self.peak_kib = max(self.peak_kib, int(peak))
        self.starts_steps |= spread != "-"
        self.saw_steps |= spread == "steps"
        return Reading(int(wall) / 100, None if cpu == "-" else int(cpu) / 100)
