"""Every example in the README and the manual runs, on the testbed's Slurm.

A page's `python` blocks run in order as one program, in which `await` works as in a notebook. Its `bash` blocks run in
order in one shell. A block with `title="NAME"` is first saved as that file. `sh` blocks have tests of their own.
"""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import attrs
import pytest

from cerulean_async import JobDescription, JobInfo, JobStatus, JobUsage, Outcome
from tests import standins
from tests.kit import testbed
from tests.kit.alias import environment_with_aliases

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

LOAD_CONDOR = "module load htcondor;"
AS_A_NOTEBOOK = """
def _run_blocks():
    import ast, asyncio, inspect, pathlib, sys

    with asyncio.Runner() as runner:
        for path in sys.argv[1:]:
            code = compile(pathlib.Path(path).read_text(), path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(result := eval(code, globals())):
                runner.run(result)

_run_blocks()
"""


def blocks(page):
    found = re.findall(r'^( *)```(\w+)(?: title="([^"]+)")?\n(.*?)^\1```$', page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, title, textwrap.dedent(code)) for _, language, title, code in found]


def examples(page, wanted):
    return [code for language, title, code in blocks(page) if language == wanted and not title]


# One page runs many jobs, one after the other, and the other builds a large environment.
SLOW = dict.fromkeys(["command", "dask"], (pytest.mark.slow, pytest.mark.timeout(900)))
CASES = [
    pytest.param(page, language, id=f"{page.name}-{language}", marks=SLOW.get(page.stem, ()))
    for page in PAGES
    for language in ("python", "bash")
    if examples(page, language)
]


@pytest.mark.daemon("sshd", "slurm", "condor")
@pytest.mark.parametrize(("page", "language"), CASES)
def test_the_examples_run(page, language, tmp_path):
    environment = environment_with_aliases(tmp_path / "home") | {"CERULEAN_ON": "slurm+ssh://alpha"}
    (work := tmp_path / "work").mkdir()
    for _, title, code in blocks(page):
        if title:
            (work / title).parent.mkdir(exist_ok=True)
            (work / title).write_text(code)
    if language == "bash":
        command = ["bash", "-ec", "\n".join(examples(page, language))]
    else:
        command = [sys.executable, "-c", AS_A_NOTEBOOK]
        for number, code in enumerate(examples(page, language), 1):
            (block := tmp_path / f"block_{number}.py").write_text(code.replace(LOAD_CONDOR, testbed.PREFIXES["condor"]))
            command.append(block)
    result = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, input="")
    assert result.returncode == 0, result.stdout + result.stderr


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!\w+:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def reference_rows(kind):
    """The cells of each row that names a field or a member, in the job reference's section on that class."""
    _, section = (ROOT / "docs/job-reference.md").read_text().split(f"\n## {kind.__name__}\n")
    return [row.split(" | ") for row in re.findall(r"^\| (`\w+` \| .*) \|$", section.split("\n## ")[0], re.MULTILINE)]


@pytest.mark.parametrize("kind", [JobDescription, JobInfo, JobUsage, JobStatus, Outcome])
def test_the_job_reference_has_every_field(kind):
    names, columns = (attrs.fields_dict(kind), 4) if attrs.has(kind) else (kind.__members__, 2)
    rows = reference_rows(kind)
    assert sorted(row[0].strip("`") for row in rows) == sorted(names)
    assert [row for row in rows if len(row) != columns or not all(map(str.strip, row))] == []


def shell_lines(page, containing):
    """From the page's `sh` blocks, with comments left aside."""
    lines = "".join(examples(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if containing in line.partition("#")[0]]


@pytest.mark.parametrize(
    "page", ["README.md", pytest.param("docs/contributing.md", marks=pytest.mark.daemon("sshd", "slurm"))]
)
def test_the_demo_shows_states_output_and_outcomes(page, tmp_path):
    (line,) = shell_lines(ROOT / page, "make demo")
    (tmp_path / "bin").mkdir()  # An environment that is set up already: this one.
    (tmp_path / "bin/python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (tmp_path / "bin/python").chmod(0o755)
    (tmp_path / ".runtime").touch()
    environment = {"HOME": str(tmp_path), "VENV": str(tmp_path), "PATH": "/usr/bin:/bin"}
    line = line.replace("/var/tmp/testbed", str(testbed.TESTBED))
    shown = subprocess.check_output(line, shell=True, cwd=ROOT, env=environment, text=True)
    expected = ["RUNNING", "greet: SUCCEEDED", "it's $literal", "fail: FAILED, exit code 3", "dawdle: CANCELLED"]
    assert [text for text in expected if text not in shown] == []


@pytest.mark.daemon("sshd")
def test_a_master_opened_as_the_manual_says_is_borrowed(folder):
    page, environment = ROOT / "docs/connecting.md", environment_with_aliases(folder)
    (settings,) = (text for text in examples(page, "text") if "ControlPath" in text)
    config = folder / ".ssh/config"
    config.write_text(settings.replace("~", str(folder)) + config.read_text())
    quietly = {"env": environment, "check": True, "stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(*shell_lines(page, "ssh"), shell=True, stdout=subprocess.DEVNULL, **quietly)
    try:
        config.write_text("ProxyCommand false\n" + config.read_text())  # No other login can work.
        command = ["cerulean", "--on", "direct+openssh://alpha", "--state-directory", folder, "status", "--json"]
        assert subprocess.run(command, stdout=subprocess.PIPE, **quietly).stdout.strip() == b"[]"
    finally:
        subprocess.run(["ssh", "-O", "exit", "alpha"], **quietly)


@pytest.mark.daemon("sshd")
def test_the_contract_suite_runs_on_a_cluster_of_ones_own(folder):
    (line,) = shell_lines(ROOT / "docs/contributing.md", "CERULEAN_TEST_URL")
    line = line.replace("module load torque;", standins.install("torque", folder / "torque"))
    line = line.replace(".venv/bin/pytest", f"{sys.executable} -m pytest")
    environment = environment_with_aliases(folder / "home")
    try:
        one_test = f"{line} -n 0 -p no:cacheprovider -k test_following_a_job_that_never_starts"
        result = subprocess.run(one_test, shell=True, cwd=ROOT, env=environment, capture_output=True, text=True)
    finally:
        standins.uninstall(folder / "torque")
    assert re.search(r"=+ 1 passed, \d+ deselected", result.stdout), result.stdout + result.stderr


def test_the_commands_that_start_tests_and_benchmarks_exist():
    """They take too long, or would start this very test, so they are only checked."""
    made = [line for page in PAGES for line in shell_lines(page, "make ")]
    modules = [line.split()[2] for page in PAGES for line in shell_lines(page, "python -m benchmarks")]
    assert made
    assert modules
    plain = {"PATH": "/usr/bin:/bin"}  # A make that runs this test passes its variables on, such as another VENV.
    for line in made:
        subprocess.run(line.replace("make ", "make --dry-run ", 1), shell=True, cwd=ROOT, env=plain, check=True)
    assert [name for name in modules if not (ROOT / f"{name.replace('.', '/')}.py").exists()] == []
