"""Two hosts write to one record at the same moment, round after round, with the functions that clients and jobs use.

CERULEAN_TEST_ROUNDS sets how many rounds there are.
"""

import asyncio
import collections
import contextlib
import os
import subprocess

import pytest

from cerulean_async.files.refresh import refresh_script
from cerulean_async.schedulers.engine.record.format import Header
from cerulean_async.schedulers.engine.record.store import TaskAddress
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals.quoting import quote
from tests.kit.site import HOMES

ROUNDS = int(os.environ.get("CERULEAN_TEST_ROUNDS", "30"))
HEADER = quote(Header(key="key", fingerprint="f").to_json())
FILES = [
    "record.sh",
    "logs.sh",
    "login/notes.sh",
    "login/discard.sh",
    "login/cancel.sh",
    "login/submit.sh",
    "job/launch.sh",
    "job/claim.sh",
]
SETTINGS = "cr_timeout=9999 cr_accepted=$'\\n([0-9]+)\\n' cr_task=0 cr_no_record=97 cr_declined=98 CERULEAN_JOB_ID=7"
# Each side waits for a line from the test, which says by how many looks at the server it is to lag.
AWAIT_TURN = 'echo ready; read -r lag || exit; while ((lag-- > 0)); do cr_reopen "$cr_root"; done'
NEW_RECORD = f'mkdir "$folder"; cr_write_files "$folder" {HEADER} task'
START = "(cr_native=7; cr_claim_submission; cr_claim_task) 2>/dev/null && echo started || echo declined"

pytestmark = pytest.mark.timeout(300 + 3 * ROUNDS)


class Races:
    def __init__(self, site, cluster):
        self._site, self._cluster, self._engine = site, cluster, cluster.connect()._backend.engine

    async def run(self, steps, *, prepare=("node2", NEW_RECORD)):
        """`steps` has each host's part of a round, which prints one line. Returns these lines for each round."""
        self._root = (await self._engine.connection.facts()).root
        await self._cluster.shell(f"mkdir -p {self._root}/{{jobs,keys,ids}}")
        await self._site.run(prepare[0], self._script(prepare[1]))
        async with contextlib.AsyncExitStack() as stack:
            shells = [await stack.enter_async_context(self._shell(host, step)) for host, step in steps.items()]
            # The first two rounds are no races. They show what comes of each order.
            rounds = [await self._round(shells, *turns) for turns in ([{0: 0}, {1: 0}], [{1: 0}, {0: 0}])]
            # From then on, the winner lags more in each round, which keeps the two neck and neck.
            lag, step = 0, 32
            while len(rounds) < ROUNDS:
                rounds.append(await self._round(shells, {0: lag, 1: -lag}))
                step = max(step // 2, 2) if rounds[-1] != rounds[-2] and len(rounds) > 3 else step
                lag += step if rounds[-1] == rounds[0] else -step
        print(collections.Counter(rounds))
        return rounds

    async def entries(self):
        """What a client then reads of each round's submission."""
        found, _ = await self._engine.store.read([TaskAddress(f"jobs/{each:020d}") for each in range(ROUNDS)])
        return found

    async def _round(self, shells, *turns):
        """In each turn, some sides get their lag and act at once."""
        assert [await shell.stdout.readline() for shell in shells] == [b"ready\n"] * 2
        lines = {}
        for lags in turns:
            for side, lag in lags.items():
                shells[side].stdin.write(b"%d\n" % lag)
            lines |= {side: (await shells[side].stdout.readline()).decode().strip() for side in lags}
        return lines[0], lines[1]

    @contextlib.asynccontextmanager
    async def _shell(self, host, step):
        command = ["ssh", "-F", self._site.ssh_config, host, self._script(f"{AWAIT_TURN}; {step}")]
        shell = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            yield shell
        finally:
            shell.stdin.close()
            await shell.communicate()

    def _script(self, step):
        return f"""{refresh_script()}{shell_code(*FILES)}
        cr_root={self._root} {SETTINGS}
        cr_clock
        for ((round = 0; round < {ROUNDS}; round++)); do
            printf -v cr_tag %020d $round
            folder=$cr_root/jobs/$cr_tag cr_events=$cr_root/jobs/$cr_tag/0.events
            {step}
        done
        cr_remove_unused"""


@pytest.fixture
async def races(site):
    async with site.open_cluster(HOMES["actimeo=120"]) as cluster:
        yield Races(site, cluster)
        await cluster.shell("mv state finished")  # These records have no jobs to cancel.


async def test_one_of_two_login_nodes_gets_a_key(races):
    def submit(number):
        return f"cr_submit item {number}$cr_tag 'echo {number}' key$round {HEADER} task"

    folders = 'mkdir "$cr_root"/jobs/{1,2}$cr_tag'
    rounds = await races.run({"login1": submit(1), "login2": submit(2)}, prepare=("node2", folders))

    assert set(rounds) == {("item id 1 1", "item taken"), ("item taken", "item id 2 2")}


async def test_two_jobs_of_one_submission_agree_on_its_owner(races):
    rounds = await races.run({"login1": "cr_claim_owner $cr_tag 6; echo $cr_owner", "node1": START})

    assert set(rounds) == {("6", "declined"), ("7", "started")}
    assert [entry.record.owner for entry in await races.entries()] == [owner for owner, _ in rounds]


async def test_submission_is_given_up_or_runs_but_never_both(races):
    rounds = await races.run({"login1": "cr_adopt_or_give_up item $cr_tag void key", "node1": START})

    assert set(rounds) == {("item id void", "declined"), ("item id 7", "started")}


async def test_task_is_withdrawn_or_starts_but_never_both(races):
    withdraw = "[[ $(cr_withdraw $cr_tag 0) ]] && echo withdrawn || echo 'too late'"
    rounds = await races.run(
        {"login1": withdraw, "node1": START}, prepare=("node2", f"{NEW_RECORD}; cr_claim_owner $cr_tag 7")
    )

    assert set(rounds) == {("withdrawn", "declined"), ("too late", "started")}
    read = [(bool(entry.events.withdrawn_at), bool(entry.events.started_at)) for entry in await races.entries()]
    assert read == [(job == "declined", job == "started") for _, job in rounds]


async def test_neither_a_receipt_nor_a_cancel_is_lost(races):
    steps = {"login1": "cr_cancel $cr_tag '' 0; echo $cr_signs", "node1": "cr_event exit '3 -'; echo"}
    await races.run(steps, prepare=("node1", f"{NEW_RECORD}; cr_event start 'node1 7'"))

    events = [entry.events for entry in await races.entries()]
    assert [(each.receipt and each.receipt.code, bool(each.cancelled_at)) for each in events] == [(3, True)] * ROUNDS
    assert {each.returned_before_cancel for each in events} == {True, False}


async def test_no_note_of_two_login_nodes_is_lost(races):
    notes = {"login1": "cr_cancel $cr_tag '' 0", "login2": "cr_note_task $cr_tag 0 1 removed"}
    steps = {host: f"{note}; echo ${{cr_log##*/}}" for host, note in notes.items()}
    rounds = await races.run(steps, prepare=("node1", f"{NEW_RECORD}; cr_event start 'node1 7'"))

    assert set(rounds) == {("record.2", "record.3"), ("record.3", "record.2")}
    events = [entry.events for entry in await races.entries()]
    assert [(bool(each.cancelled_at), each.removed) for each in events] == [(True, True)] * ROUNDS
