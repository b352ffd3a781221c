"""Many old records, made quickly on the cluster by copying that of one real job under new tags, ids and keys."""

import itertools
import re
import secrets
from pathlib import PurePosixPath
from typing import NamedTuple

from cerulean_async import JobDescription, Outcome
from cerulean_async.schedulers.engine.record import key_file

_COPIES_PER_COMMAND = 5000
_numbers = itertools.count(10_000_000)  # No job of a test cluster has such an id.

# It reads lines of "TAG ID KEY KEY_FILE". The arguments are the files to copy.
# It keeps only the top of job.sh, which nobody reads again, and which would be most of the bytes.
_COPY = r"""
function put(file, text) { printf "%s", text >file; close(file) }
function swapped(text, old, new,    at) {
    return (at = index(text, old)) ? substr(text, 1, at - 1) new substr(text, at + length(old)) : text
}
BEGIN {
    for (i = 1; i < ARGC; i++) {
        name = ARGV[i]; sub(/.*\//, "", name); files[name] = ""
        while ((getline line <ARGV[i]) > 0) files[name] = files[name] line "\n"
    }
    ARGC = 1
}
{
    for (name in files) {
        text = files[name]
        if (name == "owner") sub(/^[0-9]+/, $2, text)
        else if (name == "record") text = swapped(text, key, $3)
        else if (name == "job.sh") text = substr(swapped(text, tag, $1), 1, 4000)
        put("jobs/" $1 "/" name, text)
    }
    put("ids/" $2, $1 "\n"); put("keys/" $4, $1 "\n")
}"""

# It makes an array of `count` tasks, all like task 0, out of a copy of a smaller one.
_GROW = r"""
function put(file, text) { printf "%s", text >file; close(file) }
BEGIN {
    while ((getline line <"0.events") > 0) events = events line "\n"
    getline label <"tasks"
    while ((getline line <"record") > 0) {
        sub(/"count": [0-9]+/, "\"count\": " count, line)
        if (line ~ /^0 /) notes[++noted] = substr(line, 2)
        else if (line ~ /^[a-z]/) opening = opening line "\n"
    }
    close("0.events"); close("tasks"); close("record")
    printf "%s", opening >"record"
    for (task = 0; task < count; task++) {
        print label >"tasks"
        for (i = 1; i <= noted; i++) print "\n" task notes[i] >"record"
        put(task ".events", events); put(task ".out", ""); put(task ".err", "")
    }
}"""


class Copy(NamedTuple):
    tag: str
    job_id: str
    key: str

    @property
    def files(self):
        return [f"jobs/{self.tag}", f"ids/{self.job_id}", f"keys/{key_file(self.key)}"]


class OldRecords:
    """Adds finished jobs to a scheduler's state directory. It reaches the files only through the cluster's shell."""

    def __init__(self, scheduler, folder, key):
        self._scheduler = scheduler
        self._model = folder
        self._key = key
        self.root = folder.parents[1]
        """The cluster's folder in the state directory."""

    @classmethod
    async def like_a_new_job(cls, scheduler, tasks=1):
        """Runs a job, or an array, and keeps its record as the model. The job itself is forgotten."""
        key = secrets.token_hex(16)
        job_ids = await scheduler.submit_many([JobDescription(command="echo done")] * tasks, key=key)
        infos = [await scheduler.wait(job_id) for job_id in job_ids]
        assert all(info.outcome is Outcome.SUCCEEDED for info in infos), infos
        folder = PurePosixPath(infos[0].stdout_file).parent
        records = cls(scheduler, folder.parents[1] / "models" / folder.name, key)
        await records.shell(f'mkdir -p models && cp -r "jobs/{folder.name}" models')
        for job_id in job_ids:
            assert await scheduler.forget(job_id)
        return records

    async def shell(self, command, *arguments, stdin=None):
        """Runs a command in `root`, and returns what it prints."""
        result = await self._scheduler.terminal.run(
            command, arguments, working_directory=self.root, stdin=stdin, timeout=None
        )
        assert result.exit_code == 0, result
        return result.stdout

    async def add(self, count):
        """Returns the copies."""
        copies = [Copy(secrets.token_hex(10), str(next(_numbers)), secrets.token_hex(16)) for _ in range(count)]
        model = self._model.relative_to(self.root)
        for start in range(0, count, _COPIES_PER_COMMAND):
            some = copies[start : start + _COPIES_PER_COMMAND]
            await self.shell("xargs mkdir -m 700", stdin="".join(f"jobs/{tag}\n" for tag, _, _ in some))
            lines = "".join(f"{tag} {number} {key} {key_file(key)}\n" for tag, number, key in some)
            awk = f"umask 077; LC_ALL=C awk -v key={self._key} -v tag={model.name} '{_COPY}' {model}/*"
            await self.shell(awk, stdin=lines)
        return copies

    async def add_array(self, count):
        """For a model that is an array. Returns the ids of the new array's tasks."""
        [(tag, _, key)] = await self.add(1)
        await self.shell(f"cd jobs/{tag} && umask 077 && LC_ALL=C awk -v count={count} '{_GROW}'")
        first = (await self._scheduler.find(key)).job_id
        before, index, after = re.fullmatch(r"(\d+\D)(\d+)(.*)", first).groups()
        return [f"{before}{int(index) + task}{after}" for task in range(count)]

    async def count_names(self):
        """How many records, keys and ids there are, together."""
        return int(await self.shell("find jobs keys ids -mindepth 1 -maxdepth 1 | wc -l"))
