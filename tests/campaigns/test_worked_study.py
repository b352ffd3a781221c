"""The study that opens docs/campaigns.md, as its reader runs it: on Slurm and HTCondor, with separate folders."""

import json
import re
import subprocess
from collections import Counter

import pytest

from tests.campaigns.kit import query
from tests.files.trees import make_tree
from tests.kit import testbed
from tests.kit.alias import environment_with_aliases
from tests.kit.sshd import private_sshd
from tests.test_docs import ROOT, blocks

PAGE = ROOT / "docs/campaigns.md"
DAMPINGS = (0.1, 0.2, 0.4)


class Reader:
    """Types the page's commands, and finds out which tasks got a job by them."""

    def __init__(self, folder, environment):
        self.folder = folder
        self.environment = environment
        self.commands = re.findall(r"^\$ (.*)", PAGE.read_text(), re.MULTILINE)
        self.typed = set()
        self.last_attempt = 0

    def types(self, words, code=0):
        command = f"cerulean campaign {words}"
        self.typed.add(command)
        options = {"cwd": self.folder, "env": self.environment, "capture_output": True, "text": True}
        result = subprocess.run(command, shell=True, **options)
        assert result.returncode == code, result.stdout + result.stderr
        return result

    def new_jobs(self):
        rows = query(
            self.folder / "study.yaml.db",
            f"SELECT id, stage, params FROM attempts JOIN tasks ON number = task WHERE id > {self.last_attempt}",
        )
        self.last_attempt = max((row[0] for row in rows), default=self.last_attempt)
        return Counter((stage, *json.loads(params).values()) for _, stage, params in rows)

    def edits(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def expected_means(self, seeds):
        """What the model gives when it is run here, with no campaign."""
        script = (
            f"for d in {' '.join(map(str, DAMPINGS))}; do for s in $(seq 0 {seeds - 1}); "
            "do /usr/bin/python3 -S model/simulate.py $d $s; done | awk '{ s += $1 } END { print s / NR }'; done"
        )
        return pytest.approx(
            list(map(float, subprocess.check_output(script, shell=True, cwd=self.folder).split())), 1e-4
        )

    def means(self):
        return [float((self.folder / f"means/{damping}.txt").read_text().split()[2]) for damping in DAMPINGS]


def simulations(seeds):
    return [("simulate", damping, seed) for damping in DAMPINGS for seed in seeds]


@pytest.fixture
def reader(folder, tmp_path):
    profile = f"{testbed.PREFIXES['condor']} cd"
    make_tree(folder, {".bashrc": profile, ".bash_profile": profile})
    make_tree(tmp_path / "study", {title: code for _, title, code in blocks(PAGE) if title})
    with private_sshd(user=testbed.USER, SetEnv=f"HOME={folder}") as sshd:
        yield Reader(tmp_path / "study", environment_with_aliases(tmp_path / "home", sshd))


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.daemon("sshd", "slurm", "condor")
def test_a_failure_a_retry_a_wider_grid_and_a_changed_model_run_exactly_what_they_must(reader, folder):
    later_stages = [*(("reduce", damping) for damping in DAMPINGS), ("plot",)]
    fault = f"if (damping, seed) == (0.2, 7) and not __import__('os').path.exists('{folder}/mended'): sys.exit(3)\n"
    reader.edits("model/simulate.py", "random.seed(", f"{fault}random.seed(")

    dry_run = reader.types("run study.yaml --dry-run")
    assert ("simulate, on alpha, beta: 60 pending" in dry_run.stdout, dry_run.stderr) == (True, "")
    output = reader.types("run study.yaml", code=1).stdout
    assert reader.new_jobs() == Counter([("prepare",), *simulations(range(20)), ("reduce", 0.1), ("reduce", 0.4)])
    tasks = json.loads(reader.types("export study.yaml --json").stdout)
    unfinished = {(task["stage"], *task["params"].values()): task["state"] for task in tasks if task["exit_code"] != 0}
    assert unfinished == {("simulate", 0.2, 7): "FAILED", ("reduce", 0.2): "BLOCKED", ("plot",): "BLOCKED"}
    assert {task["cluster"] for task in tasks if task["stage"] == "simulate"} == {"alpha", "beta"}
    assert all(task["usage"]["cpu_time"] is not None for task in tasks if task["attempts"])
    (shown,) = (code for language, _, code in blocks(PAGE) if language == "text")
    assert re.sub(" +\n", "\n", output).rstrip().endswith(shown.rstrip())

    assert "damping=0.2 seed=7" in reader.types("logs study.yaml").stderr
    (folder / "mended").touch()
    assert "Every task is done." in reader.types("retry study.yaml").stdout
    assert reader.new_jobs() == Counter([("simulate", 0.2, 7), ("reduce", 0.2), ("plot",)])
    assert (reader.folder / "plot.txt").read_text().count("(20 runs)") == 3

    reader.edits("study.yaml", "[0, 20]", "[0, 21]")
    assert "3 stale: it now needs other tasks of simulate" in reader.types("run study.yaml --dry-run").stdout
    reader.types("run study.yaml")
    assert reader.new_jobs() == Counter([*simulations([20]), *later_stages])
    assert (reader.folder / "plot.txt").read_text().count("(21 runs)") == 3
    assert reader.means() == reader.expected_means(21)

    reader.edits("model/simulate.py", "range(1000)", "range(2000)")
    assert "67 of 68 tasks are stale" in reader.types("status study.yaml").stdout
    reader.types("run study.yaml")
    assert reader.new_jobs() == Counter([*simulations(range(21)), *later_stages])
    assert reader.means() == reader.expected_means(21)

    reader.types("run study.yaml --rerun reduce --param damping=0.2")
    assert reader.new_jobs() == Counter([("reduce", 0.2), ("plot",)])
    reader.types("report study.yaml -o report.html")
    assert "Every task is done." in (reader.folder / "report.html").read_text()
    assert reader.typed >= set(reader.commands)
