"""Environments that are really built, by the testbed's account over SSH."""

import hashlib
import logging
import platform
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from cerulean_async import FunctionPool, InvalidInputError, JobDescription, RecordError, SetupError, python_environment
from cerulean_async.environments import ensure_environment, fetching, read_requirements
from cerulean_async.environments.interpreter import PythonFacts
from cerulean_async.terminals import transport_of
from cerulean_async.testing import FakeScheduler
from tests.environments.kit import WHOLE, contents, make_wheel, serving_index, versions

pytestmark = pytest.mark.on("direct+ssh")


async def test_an_environment_is_built_once_and_stands_by_itself(cluster, index, install_here, monkeypatch):
    """The account has the packages in ~/.local and on PYTHONPATH, and pip is told to install elsewhere."""
    index.add("tinyapp", "2.0", requires=["tinylib"])
    index.add("tinylib", "2.0")
    install_here("tinyapp", "1.0+cpu", requires=["tinylib"])
    install_here("tinylib", "1.0")
    user_site = cluster.folder / "local/lib/python{}.{}/site-packages".format(*sys.version_info)
    (user_site / "tinylib-1.0.dist-info").mkdir(parents=True)
    (user_site / "tinylib-1.0.dist-info/METADATA").write_text("Name: tinylib\nVersion: 1.0\n")
    (user_site / "stray.py").touch()
    (cluster.folder / "json.py").write_text("raise SystemExit('shadowed')")
    user_base = f"export PYTHONUSERBASE={cluster.folder}/local"
    setup = [index.setup, user_base, f"cd {cluster.folder}; echo noise", "export PIP_USER=1 PIP_TARGET=$PWD/elsewhere"]
    setup += [f"export PYTHONPATH={user_site}", "f() { false; true; }; f"]
    scheduler = cluster.connect(state_directory=cluster.folder / "it's a state")

    python = await python_environment(scheduler, ["TinyApp"], setup=setup)

    assert python.is_relative_to(cluster.folder / "it's a state/environments")
    assert {Path(python.parents[up]).stat().st_mode & 0o777 for up in (3, 4)} == {0o700}
    assert await versions(scheduler, python) == {"tinyapp": "1.0", "tinylib": "1.0"}
    assert (await scheduler.terminal.run(python.with_name("tinyapp"))).stdout == "1.0\n"
    stray = await scheduler.terminal.run(f"{user_base}; exec", [python, "-c", "import stray"])
    assert "No module named 'stray'" in stray.stderr

    transport, requests = transport_of(scheduler.terminal), []
    request = transport.request
    monkeypatch.setattr(transport, "request", lambda *args, **kwargs: requests.append(args) or request(*args, **kwargs))
    assert await python_environment(scheduler, ["tinyapp==1.0"], setup=setup) == python
    assert len(requests) == 1
    assert index.downloads == {"tinyapp": 1, "tinylib": 1}


@pytest.mark.parametrize("firewall", ["refuses", "is silent"])
async def test_wheels_are_fetched_here_if_the_cluster_reaches_no_index(
    cluster, scheduler, index, offline, held_port, firewall, tmp_path
):
    if firewall == "is silent":
        held_port.listen()
    lines = [
        f"{path.name.partition('-')[0]}==1.0 \\\n  --hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}\n"
        for path in index.folder.iterdir()
    ]
    (tmp_path / "requirements.txt").write_text("".join(lines))
    python = await python_environment(scheduler, tmp_path / "requirements.txt", setup=offline)
    assert await versions(scheduler, python) == {"tinyapp": "1.0", "tinylib": "1.0"}
    assert contents(cluster) == [WHOLE]
    assert not list(Path(python).parents[1].rglob("*.whl"))


async def test_wheels_are_fetched_here_if_a_firewall_answers_in_place_of_the_index(scheduler, index, tmp_path, caplog):
    caplog.set_level(logging.INFO, "cerulean_async")
    with serving_index(tmp_path / "blocked") as blocked:
        blocked.status = 403
        python = await python_environment(scheduler, ["tinylib"], setup=blocked.setup)
    assert await versions(scheduler, python) == {"tinylib": "1.0"}
    assert "403: Forbidden" in caplog.text


async def test_what_a_failed_install_has_written_does_not_count_in_the_next(cluster, scheduler, index):
    """The site's wheel is damaged after its metadata, so pip stops there, as it would if it were killed."""
    await cluster.shell("mkdir -m 777 wheels")
    with zipfile.ZipFile(index.add("tinylib")) as whole:
        damaged = cluster.folder / "wheels" / Path(whole.filename).name
        with zipfile.ZipFile(damaged, "w") as wheel:
            for name in reversed(whole.namelist()):
                wheel.writestr(name, whole.read(name))
    damaged.write_bytes(damaged.read_bytes().replace(b"def main", b"bad data"))
    setup = [index.setup, f"export PIP_NO_INDEX=1 PIP_FIND_LINKS={damaged.parent}"]
    python = await python_environment(scheduler, ["tinylib"], setup=setup)
    assert (await scheduler.terminal.run(python.with_name("tinylib"))).stdout == "1.0\n"


@pytest.mark.parametrize("ensurepip", [True, False])
async def test_a_python_without_pip_will_do_and_a_wheel_from_here_is_sent(
    cluster, scheduler, index, tmp_path, ensurepip
):
    no_wheel = "" if ensurepip else "find = glob.glob; glob.glob = lambda name: [] if '/pip-' in name else find(name); "
    no_pip = f"import glob, sys; sys.modules['pip'] = None; {no_wheel}exec(sys.stdin.read())"
    make_wheel(tmp_path, "mine", requires=["tinylib; extra == 'more'"])
    (tmp_path / "requirements.txt").write_text("./mine-1.0-py3-none-any.whl[more]\n")
    spy = f"find {cluster.folder}/state -name pip.zip >>{cluster.folder}/seen || true"
    python = await python_environment(
        scheduler, tmp_path / "requirements.txt", python=f'python3 -c "{no_pip}"', setup=[index.setup, spy]
    )
    assert await versions(scheduler, python) == {"mine": "1.0", "tinylib": "1.0"}
    assert ("pip.zip" in await cluster.read("seen")) is not ensurepip


async def test_wheels_are_fetched_for_the_clusters_machine_and_not_for_this_one(index, tmp_path):
    needs = ["binary", "old; python_version < '3.10'", "arm; platform_machine == 'ppc64le'"]
    index.add("app", requires=[*needs, f"absent; platform_machine == '{platform.machine()}'"])
    for name in ("old", "arm"):
        index.add(name)
    index.add("binary", "1.0", tag="cp39-cp39-manylinux2014_ppc64le")
    for tag in ("cp39-cp39-manylinux_2_34_ppc64le", "cp311-cp311-manylinux2014_ppc64le", "cp39-cp39-manylinux1_x86_64"):
        index.add("binary", "2.0", tag=tag)
    markers = {"implementation_name": "cpython", "python_full_version": "3.9.18", "python_version": "3.9"}
    facts = PythonFacts(
        name="",
        ready=False,
        executable="",
        has_pip=True,
        abi="cpython-39-powerpc64le-linux-gnu",
        system="linux-ppc64le",
        libc="glibc 2.28",
        markers=markers | {"platform_machine": "ppc64le"},
    )
    done = await fetching.fetch_wheels(tmp_path, {"requirements.txt": "app", "constraints.txt": ""}, facts)
    assert done.result == "installed", done.output
    fetched = sorted("-".join(path.name.split("-")[:2]) for path in (tmp_path / "wheels").iterdir())
    assert fetched == ["app-1.0", "arm-1.0", "binary-1.0", "old-1.0"]


async def test_what_cannot_be_resolved_gives_pips_words_and_leaves_nothing(
    cluster, scheduler, index, offline, install_here
):
    install_here("tinyapp", "7.0")
    with pytest.raises(SetupError, match=r"(?s)could not be installed.*No matching distribution.*installed here"):
        await python_environment(scheduler, ["tinyapp"], setup=index.setup)
    with pytest.raises(SetupError, match=r"(?s)could not be fetched for CPython.*refused.*No matching distribution"):
        await python_environment(scheduler, ["tinylib==9"], setup=offline)
    index.add("picky", requires=["tinylib>1"])
    with pytest.raises(SetupError, match=r"Cannot install picky.* and tinylib==1.0 because"):
        await python_environment(scheduler, ["--pre", "tinylib==1.0", "picky"], setup=index.setup)
    assert contents(cluster) == []


async def test_a_dependency_gives_up_the_version_here_if_it_must(scheduler, index, install_here, caplog):
    index.add("other")
    index.add("other", "2.0")
    install_here("tinyapp", "1.0", requires=["tinylib", "other"])
    install_here("tinylib", "0.5")
    install_here("other", "1.0")
    python = await python_environment(scheduler, ["tinyapp", "other>=1"], setup=index.setup)
    assert await versions(scheduler, python) == {"tinyapp": "1.0", "tinylib": "1.0", "other": "1.0"}
    assert caplog.text.strip().endswith("pickles may not match: tinylib 0.5")


async def test_credentials_stay_on_this_machine_and_out_of_messages(cluster, scheduler, index, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "cerulean_async")
    index.login = "me:s3cret"
    option = f"--index-url {index.url.replace('//', '//me:${TOKEN}@')}"
    monkeypatch.setenv("TOKEN", "s3cret")
    transport, sent = transport_of(scheduler.terminal), []
    request = transport.request
    monkeypatch.setattr(transport, "request", lambda *args, **kwargs: sent.append(args) or request(*args, **kwargs))

    python = await python_environment(scheduler, [option, "tinyapp"])
    with pytest.raises(SetupError, match="No matching distribution") as raised:
        await python_environment(scheduler, [option, "tinyapp==9"])

    assert await versions(scheduler, python) == {"tinyapp": "1.0", "tinylib": "1.0"}
    assert "s3cret" not in f"{raised.value} {caplog.text} {sent}"
    monkeypatch.setenv("TOKEN", "renewed")
    assert await python_environment(scheduler, [option, "tinyapp"]) == python


async def test_an_environment_that_was_removed_or_lost_its_build_is_built_again(cluster, scheduler):
    python = await python_environment(scheduler, [])
    for removal in ("rm -r state/environments", "rm -r state/environments/*/build-*", "rm state/*/*/env/bin/python"):
        await cluster.shell(removal)
        assert await python_environment(scheduler, []) == python
        assert await versions(scheduler, python) == {}


async def test_a_python_that_its_path_does_not_start_is_refused(cluster, scheduler):
    """As in a container, the path exists only while the command runs."""
    link = cluster.folder / "python3"
    inside = f'inside() {{ ln -s /usr/bin/python3 {link}; {link} "$@"; rm {link}; }}'
    with pytest.raises(SetupError, match=r"`inside` on .* does not start that Python.*No such file"):
        await python_environment(scheduler, [], python="inside", setup=inside)
    assert contents(cluster) == []


async def test_an_environment_does_not_depend_on_a_link_that_its_caller_has_not_named(cluster, scheduler):
    await cluster.shell("ln -s /usr/bin/python3 default")
    await python_environment(scheduler, [], python=cluster.folder / "default")
    await cluster.shell("ln -sf /bin/false default")
    assert await versions(scheduler, await python_environment(scheduler, [], python="/usr/bin/python3")) == {}


async def test_a_state_directory_that_cannot_be_written_is_named(cluster, scheduler):
    await cluster.shell("mkdir -p state/environments; chmod 500 state/environments")
    with pytest.raises(RecordError, match=r"state/environments/\w+ cannot be written.*Permission denied"):
        await python_environment(scheduler, [])


async def test_a_python_or_a_setup_that_does_not_do_says_why(cluster, scheduler):
    with pytest.raises(SetupError, match=r"`python2.9` did not run.*not found.*load one in `setup`"):
        await python_environment(scheduler, [], python="python2.9")
    with pytest.raises(SetupError, match=r"setup failed with exit code 2.*no-such-file"):
        await python_environment(scheduler, [], setup=["ls no-such-file", "true"])
    with pytest.raises(InvalidInputError, match=r"python: ends in"):
        await python_environment(scheduler, [], python="python3;")
    other = 'python3 -c "import sys; sys.version_info = (3, 9, 1); exec(sys.stdin.read())"'
    with pytest.raises(SetupError, match=r"is CPython 3.9 \(/.*runs on CPython 3.1.*Name another with `python`"):
        await ensure_environment(scheduler, read_requirements(["tinyapp"]), other, None)
    assert contents(cluster) == []


async def test_a_machine_without_pip_says_how_to_get_it(cluster, scheduler, index, offline, monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    python = await python_environment(scheduler, ["tinylib"], setup=offline)  # It takes ensurepip's wheel.
    assert await versions(scheduler, python) == {"tinylib": "1.0"}
    monkeypatch.setattr("cerulean_async.environments.programs.install.bundled_pip", lambda: None)
    with pytest.raises(SetupError, match="uv pip install pip"):
        fetching.find_pip("to fetch wheels")


@pytest.mark.on("slurm+ssh")
async def test_a_pool_runs_with_a_real_package_at_the_version_here(cluster, scheduler):
    def version(_):
        import humanfriendly

        return humanfriendly.__version__, sys.prefix

    await cluster.shell("echo 'base() { python3 \"$@\"; }' >setup.sh")
    job = JobDescription(setup="source ./setup.sh", working_directory=cluster.folder)
    pool = FunctionPool(scheduler, python="base", job=job, requirements=["humanfriendly"])
    assert contents(cluster) == []
    [(found, prefix)] = await pool.map(version, [0])
    assert found == metadata.version("humanfriendly")
    assert prefix.startswith(str(cluster.folder / "state/environments"))


async def test_the_fake_gives_a_path_for_each_content_and_builds_nothing():
    fake = FakeScheduler()
    paths = [await python_environment(fake, lines) for lines in (["a==1"], ["A == 1"], ["a==2"])]
    assert paths[0] == paths[1] != paths[2]
    assert paths[0].is_absolute()
    assert not Path(paths[0]).exists()
    assert not fake.submitted
