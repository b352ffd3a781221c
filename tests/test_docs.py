"""Every example in the README and the manual runs, on the testbed's Slurm.

A page's `python` blocks run in order as one program, in which `await` works as in a notebook. Its `bash` blocks run in
order in one shell. A block with `title="NAME"` is first saved as that file.
"""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.kit import testbed
from tests.kit.alias import environment_with_aliases

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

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
    found = re.findall(r'^( *)```(\w+)(?: title="(.+)")?\n(.*?)^\1```$', page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, title, textwrap.dedent(code)) for _, language, title, code in found]


def examples(page, wanted):
    return [code for language, title, code in blocks(page) if language == wanted and not title]


CASES = [(page, language) for page in PAGES for language in ("python", "bash") if examples(page, language)]


@pytest.mark.daemon("sshd", "slurm")
@pytest.mark.parametrize(("page", "language"), CASES, ids=[f"{page.name}-{language}" for page, language in CASES])
def test_the_examples_run(page, language, tmp_path):
    environment = environment_with_aliases(tmp_path / "home") | {"CERULEAN_ON": "slurm+ssh://alpha"}
    (work := tmp_path / "work").mkdir()
    for _, title, code in blocks(page):
        if title:
            (work / title).write_text(code)
    if language == "bash":
        command = ["bash", "-ec", "\n".join(examples(page, language))]
    else:
        command = [sys.executable, "-c", AS_A_NOTEBOOK]
        for number, code in enumerate(examples(page, language), 1):
            (block := tmp_path / f"block_{number}.py").write_text(code)
            command.append(block)
    result = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, input="")
    assert result.returncode == 0, result.stdout + result.stderr


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!\w+:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.on("direct", "slurm+ssh")
def test_the_demo_shows_states_output_and_outcomes(cluster, tmp_path):
    environment = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "CERULEAN_SSH_CONFIG": str(testbed.SSH_CONFIG)}
    shown = subprocess.check_output([sys.executable, ROOT / "examples/demo.py", cluster.url], env=environment)
    expected = ["RUNNING", "greet: SUCCEEDED", "it's $literal", "fail: FAILED, exit code 3", "dawdle: CANCELLED"]
    assert [text for text in expected if text not in shown.decode()] == []
