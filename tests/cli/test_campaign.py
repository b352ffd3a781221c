"""`cerulean campaign`, as a user's shell runs it."""

import csv
import io
import json
import signal
from pathlib import Path

import pytest

from tests.cli.shell import finish
from tests.kit.waiting import until

REPOSITORY = Path(__file__).parents[2]
AWKWARD = ["=1+1", "-0.5", "\x1b[31m[bold]red", "Lübeck"]


class Sweep:
    """A campaign file, and the command applied to it."""

    def __init__(self, folder, shell):
        self.folder = folder
        self.file = folder / "sweep.yaml"
        self.shell = shell

    def write(self, command, params, **properties):
        stage = {"name": "work", "command": command, "params": params}
        cluster = {"url": "direct", "state_directory": str(self.folder / "state"), "max_active": 8}
        document = {"clusters": {"here": cluster}, "jobs": [stage], "properties": {"poll_interval": 0.5, **properties}}
        self.file.write_text(json.dumps(document))

    def start(self, verb, *arguments):
        return self.shell.start("campaign", verb, self.file, *arguments)

    def __call__(self, verb, *arguments, **options):
        return self.shell("campaign", verb, self.file, *arguments, **options)

    def json(self, verb, *arguments):
        return self.shell.json("campaign", verb, self.file, *arguments)

    def run_on_a_terminal(self):
        self.shell.variables |= {"TERM": "xterm", "NO_COLOR": "1"}
        return self.shell.on_a_terminal("campaign", "run", self.file)


@pytest.fixture
def sweep(folder, shell_in):
    return Sweep(folder, shell_in(REPOSITORY))  # The command starts elsewhere, as paths must count from the file.


async def test_a_run_its_failures_their_logs_and_a_retry(sweep):
    sweep.write("echo out {{i}}; echo err {{i}} >&2; [[ -e mended || {{i}} = 1 ]] || exit 3", {"i": [1, 2, 3]})
    lines = (await sweep("run", code=1)).stdout
    assert "work #1 i=1: succeeded on here" in lines
    assert "work #3 i=3: failed on here: exit code 3" in lines
    assert "2 of 3 tasks failed" in lines
    assert "\x1b" not in lines

    status = await sweep.json("status")
    assert (status["stages"][0]["succeeded"], status["failures"][0]["tasks"]) == (1, [2, 3])
    first_failure = await sweep("logs")
    assert first_failure.stdout == "out 2\n"
    assert first_failure.stderr.endswith("\nerr 2\n")
    assert (await sweep("logs", "--param", "i=1", "--stderr")).stdout == "err 1\n"
    assert "no task 9" in (await sweep("logs", "9", code=2)).stderr

    (sweep.folder / "mended").touch()
    assert (await sweep.json("retry"))["succeeded"]
    assert (await sweep("logs", "3", "--attempt", "1", "--stdout")).stdout == "out 3\n"


async def test_parameters_stay_data_on_the_screen_and_in_exports(sweep):
    sweep.write("true {{state}}", {"state": AWKWARD})
    dry_run = await sweep("run", "--dry-run")
    in_ascii = await sweep.shell.as_a_process("campaign", "run", sweep.file, env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    for result in (dry_run, in_ascii):
        assert "\\x1b[31m[bold]red" in result.stdout
    rows = list(csv.DictReader(io.StringIO((await sweep("export")).stdout)))
    assert [row["params.state"] for row in rows] == ["'=1+1", *AWKWARD[1:]]
    assert {(row["cluster"], row["outcome"], row["attempts"]) for row in rows} == {("here", "SUCCEEDED", "1")}
    assert rows[0]["started_at"] <= rows[0]["ended_at"]
    await sweep("export", "-o", sweep.folder / "tasks.json")
    assert [task["params"]["state"] for task in json.loads((sweep.folder / "tasks.json").read_text())] == AWKWARD


async def test_a_dry_run_counts_what_is_left_and_writes_nothing(sweep):
    sweep.write("echo {{i}}", {"i": [1]})
    assert "echo 1" in (await sweep("run", "--dry-run")).stdout
    assert list(sweep.folder.iterdir()) == [sweep.file]
    await sweep("run")
    sweep.write("echo {{i}}", {"i": [1, 2, 3]})
    (stage,) = (await sweep.json("run", "--dry-run"))["stages"]
    assert (stage["total"], stage["succeeded"], stage["pending"], stage["commands"]) == (3, 1, 2, ["echo 2", "echo 3"])


async def test_a_dry_run_shows_warnings_apart_from_its_result(sweep):
    (sweep.folder / "rows.csv").write_text("rate\n1\n2\nTotal\n")
    sweep.file.write_text("jobs: [{name: a, command: x, param_files: rows.csv}]")
    result = await sweep("run", "--dry-run", "--json")
    assert "(rate=Total) may hold totals" in " ".join(result.stderr.split())
    assert json.loads(result.stdout)["stages"][0]["total"] == 3


async def test_wrong_use_exits_with_2_and_says_why(sweep):
    sweep.write("echo {{sede}}", {"seed": [1]})
    refused = await sweep("run", code=2)
    assert f"{sweep.file}: jobs[0].command: {{{{sede}}}} is not a parameter" in refused.stderr
    sweep.file.write_text("jobs: [{name: a, command: x, params: {i: [1]}}]")
    assert (await sweep("run", "--on", "slrum+ssh://a", code=2)).stderr.startswith("Error: --on: must be")
    assert (await sweep("run", "--on", "slrum", code=2)).stderr.startswith("Error: --on: there is no cluster 'slrum'")
    assert "has not been run yet" in (await sweep("status", code=2)).stderr
    assert list(sweep.folder.iterdir()) == [sweep.file]


async def test_ctrl_c_detaches_and_cancel_ends_the_jobs(sweep):
    sweep.write("echo begun; touch begun; while [[ -e begun ]]; do sleep 0.1; done", {"i": [1]}, log_level="DEBUG")
    async with sweep.start("run") as run:
        assert await run.stdout.readuntil(b"started on here")
        await until((sweep.folder / "begun").exists)
        assert f"process {run.pid} " in (await sweep("run", code=2)).stderr
        assert f"process {run.pid} " in (await sweep("status")).stdout
        run.send_signal(signal.SIGINT)
        assert "Detached, with 1 under way" in (await finish(run, 130)).stdout
    async with sweep.start("logs", "-f") as follower:
        assert await follower.stdout.readline() == b"begun\n"
        assert (await sweep.json("cancel"))["stages"][0]["cancelled"] == 1
        assert await follower.wait() == 0


async def test_following_loses_no_output_when_the_run_tidies_the_job_away(sweep):
    sweep.write(r"echo begun; while [[ -e sweep.yaml && ! -e gate ]]; do sleep 0.1; done; echo over", {"i": [1]})
    async with sweep.start("run", "--json") as run:

        async def running():
            assert run.returncode is None
            return (await sweep.json("status"))["stages"][0]["running"]

        await until((sweep.folder / "state/campaign-logs").exists)
        await until(running)
        async with sweep.start("logs", "-f") as follower:
            assert await follower.stdout.readline() == b"begun\n"
            follower.send_signal(signal.SIGSTOP)
            (sweep.folder / "gate").touch()
            await run.communicate()
            follower.send_signal(signal.SIGCONT)
            assert (await follower.stdout.read(), await follower.wait()) == (b"over\n", 0)


@pytest.mark.on("direct+ssh")
async def test_a_campaign_that_ran_on_a_cluster_does_not_move_here_for_want_of_an_option(cerulean, cluster):
    stage = {"name": "work", "command": f"echo >>{cluster.folder}/ran; false", "params": {"i": [1]}}
    (file := cluster.folder / "sweep.yaml").write_text(json.dumps({"jobs": [stage]}))
    await cerulean("campaign", "run", file, code=1)
    del cerulean.variables["CERULEAN_ON"]
    assert f"--on {cluster.url}" in (await cerulean("campaign", "retry", file, code=2)).stderr
    assert await cluster.read("ran") == "\n"
    await cerulean("campaign", "retry", file, "--on", "direct", "--state-directory", cluster.folder / "own", code=1)
    assert await cluster.read("ran") == "\n\n"


async def test_a_terminal_gets_live_progress_by_stage_and_cluster(sweep):
    sweep.write("true", {"i": [1, 2]})
    async with sweep.run_on_a_terminal() as screen:
        await until(lambda: "Every task is done" in screen.text)
        assert await screen.process.wait() == 0
        assert all(part in screen.text for part in ("━", "2/2", "  here"))
        assert "succeeded on" not in screen.text


async def test_long_parameters_do_not_push_a_failures_reason_off_the_screen(sweep):
    command = "[[ {{i}} = 1 ]] && exit 3; while [[ -e sweep.yaml && ! -e gate ]]; do sleep 0.1; done"
    sweep.write(command, {"i": [1, 2], "note": ["long " * 20]})
    async with sweep.run_on_a_terminal() as screen:
        await until(lambda: "Ctrl-C detaches" in screen.text.partition("i=1")[2])
        assert "...: failed on here: exit code 3" in screen.text
        (sweep.folder / "gate").touch()
        await until(lambda: "1 of 2 tasks failed" in screen.text)
        assert await screen.process.wait() == 1


async def test_a_later_stage_in_doubt_is_named_and_a_rerun_settles_it(sweep):
    sweep.write("[[ -e mended ]]", {"i": [1]})
    document = json.loads(sweep.file.read_text())
    document["jobs"].append({"name": "the plot", "command": "echo {{k}} >>plots", "params": {"k": [1, 2]}})
    sweep.file.write_text(json.dumps(document))
    await sweep("run", code=1)
    (sweep.folder / "mended").touch()
    for verb in ("retry", "run", "status"):
        output = (await sweep(verb)).stdout
        assert ("`--rerun 'the plot'`" in output, "Every task is done" in output) == (True, False)

    _, plot = (await sweep.json("run", "--dry-run", "--rerun", "the plot", "--param", "k=2"))["stages"]
    assert plot["stale_tasks"] == [{"number": 3, "params": {"k": 2}, "reason": "a rerun was asked for"}]
    assert "--rerun: there is no stage 'plot'" in (await sweep("run", "--rerun", "plot", code=2)).stderr
    assert "--param narrows --rerun" in (await sweep("run", "--param", "k=2", code=2)).stderr
    assert "Every task is done." in (await sweep("run", "--rerun", "the plot")).stdout
    assert sorted((sweep.folder / "plots").read_text().split()) == ["1", "1", "2", "2"]

    assert "the plot k=2" in (await sweep("status", "--tasks")).stdout
    status = await sweep.json("status", "--tasks")
    assert (status["usage"]["jobs"], [task["attempts"] for task in status["tasks"]]) == (6, [2, 2, 2])


async def test_the_status_does_not_call_an_edited_file_done(sweep):
    sweep.write("true", {"i": [1]})
    await sweep("run")
    assert "Every task is done" in (await sweep("status")).stdout
    sweep.write("true", {"i": [1, 2]})
    output = (await sweep("status")).stdout
    assert ("Every task is done" in output, "the file was edited since" in output) == (False, True)
