"""What users install: the wheel, the sdist, and the repository by its URL. Building and installing need an index."""

import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from tests.kit import testbed
from tests.kit.alias import environment_with_aliases
from tests.test_docs import ROOT, examples, shell_lines

STRAY_FILES = ["notes.txt", "sweep.yaml.db", "examples/campaign.yaml.db", "cerulean_async/__pycache__/old.pyc"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, input="", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as it is now, committed to a repository of its own, with some litter."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a clone")
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--message=Snapshot"]):
        run(*git, *step)
    for name in STRAY_FILES:
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).touch()
    return copy


@pytest.fixture(scope="module")
def built(repository, tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository)
    return {path.suffix: path for path in folder.iterdir()}


def tracked(repository, *paths):
    return set(run("git", "ls-files", *paths, cwd=repository).splitlines())


def test_the_wheel_holds_the_whole_package_and_the_licence(repository, built):
    with zipfile.ZipFile(built[".whl"]) as wheel:
        names = set(wheel.namelist())
    package = {name for name in names if ".dist-info/" not in name}
    assert package == tracked(repository, "cerulean_async")
    needed = ["py.typed", "terminals/serve.sh", "schedulers/shell/job/wrapper.sh", "functions/node/worker.py"]
    assert {f"cerulean_async/{name}" for name in needed} <= package
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def test_the_sdist_holds_the_package_and_no_stray_file(repository, built):
    with tarfile.open(built[".gz"]) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert names - tracked(repository) == {"PKG-INFO"}
    assert tracked(repository, "cerulean_async", "LICENSE", "README.md", "pyproject.toml") <= names


@pytest.mark.daemon("sshd", "slurm")
def test_a_fresh_install_runs_the_readme_and_the_command(built, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python, cerulean = tmp_path / "venv/bin/python", tmp_path / "venv/bin/cerulean"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", built[".whl"], cwd=tmp_path)

    variables = {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
    elsewhere = {"cwd": tmp_path, "env": environment_with_aliases(tmp_path / "home") | variables}
    origin = run(python, "-c", "import cerulean_async; print(cerulean_async.__file__)", **elsewhere)
    assert Path(origin).is_relative_to(tmp_path / "venv")
    outcome, exit_code, _ = run(python, "-c", examples(ROOT / "README.md", "python")[0], **elsewhere).split()
    printed = run(cerulean, "run", "--on", "slurm+ssh://alpha", "--", "printenv", "SLURM_JOB_USER", **elsewhere)
    assert (outcome, exit_code) == ("SUCCEEDED", "0")
    assert printed == f"{testbed.USER}\n"


def test_the_repositorys_url_installs_the_same_files_as_the_wheel(repository, built, tmp_path):
    """These include the dependencies and the command, so what holds for a fresh install of the wheel holds for both."""
    pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--no-deps", "--target", tmp_path]
    run(*pip, f"git+{repository.as_uri()}", cwd=tmp_path)

    with zipfile.ZipFile(built[".whl"]) as wheel:
        # Pip rewrites RECORD, and WHEEL names the version of the tool that built it.
        names = [name for name in wheel.namelist() if not name.endswith(("/RECORD", "/WHEEL"))]
        assert [name for name in names if (tmp_path / name).read_bytes() != wheel.read(name)] == []
    assert (tmp_path / "bin/cerulean").exists()


def test_the_manuals_install_commands_work_in_a_clone(repository, tmp_path):
    venv.create(tmp_path, symlinks=True)
    pip = f"{sys.executable} -m pip --python {tmp_path}/bin/python install --no-compile"
    for line in shell_lines(ROOT / "docs/index.md", "pip install"):
        run("sh", "-c", line.replace("pip install", pip), cwd=repository)
    run(tmp_path / "bin/python", "-c", "import apprise, cerulean_async.dask", cwd=tmp_path)
    assert "campaign" in run(tmp_path / "bin/cerulean", "--help")


@pytest.mark.parametrize("package", ["blocking", "campaigns", "dask", "testing"])
def test_each_public_package_can_be_the_first_import(package):
    code = f"from cerulean_async.{package} import *; from cerulean_async import *; print(connect.__name__)"
    assert run(sys.executable, "-c", code) == "connect\n"
