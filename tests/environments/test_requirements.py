"""Reading requirements, and giving them the versions that are installed here."""

import re
from pathlib import Path

import pytest

from cerulean_async import InvalidInputError
from cerulean_async.environments import read_requirements
from cerulean_async.environments.credentials import redact
from cerulean_async.environments.fetching import platform_tags
from cerulean_async.environments.versions import make_recipe
from tests.environments.kit import make_wheel

FILE = """\
# Müller's packages
--index-url https://index.example/simple  # the mirror
-f /site/wheels --pre

Scikit_Learn[b, a] >= 1.2
numpy==2.0 \\
    --hash=sha256:aa \\
    --hash sha256:bb
    # via scipy
colorama ; sys_platform == 'win32'
tool @ git+ssh://git@host.example/tool.git@v1#subdirectory=py
git+https://host.example/old.git#egg=old
https://host.example/far-1.0-py3-none-any.whl
-r more/base.txt
"""


def lines(requirements):
    return [package.line for package in requirements.packages]


def recipe(*items):
    return make_recipe(read_requirements(items))


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_a_file_is_read_as_pip_reads_it(tmp_path, encoding, newline):
    (tmp_path / "more/wheels").mkdir(parents=True)
    (tmp_path / "more/base.txt").write_text("-c limits.txt\n--find-links=wheels\nsix")
    (tmp_path / "more/limits.txt").write_text("scipy<2")
    (tmp_path / "requirements.txt").write_text(FILE, encoding, newline=newline)
    read = read_requirements(tmp_path / "requirements.txt")
    assert lines(read) == [
        "scikit-learn[a,b]>=1.2",
        "numpy==2.0 --hash=sha256:aa --hash=sha256:bb",
        'colorama ; sys_platform == "win32"',
        "tool @ git+ssh://git@host.example/tool.git@v1#subdirectory=py",
        "old @ git+https://host.example/old.git#egg=old",
        "far @ https://host.example/far-1.0-py3-none-any.whl",
        "six",
    ]
    assert [package.line for package in read.constraints] == ["scipy<2"]
    assert read.options == (
        ("--index-url", "https://index.example/simple"),
        ("--find-links", "/site/wheels"),
        ("--pre",),
        ("--find-links", (tmp_path / "more/wheels").as_uri()),
    )
    assert read.local_sources == (tmp_path / "more/wheels",)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("-e .", "--no-emit-project"),
        (".[dev]", "Build a wheel"),
        ("libs/mine", "Build a wheel"),
        ("mine-1.0.tar.gz", "Build a wheel"),
        ("-e git+https://host.example/x.git#egg=x", "nothing on the cluster is editable"),
        ("numpy @ file:///croot/numpy_17/work", "pip list --format=freeze"),
        ("six @ file:///conda/work/six-1.16.0-py3-none-any.whl#sha256=aa", "pip list --format=freeze"),
        ("numpy @ file:///C:/b/abs_1/croot/numpy_17/work", "pip list --format=freeze"),
        (f"numpy @ file:///{'x' * 300}/work", "pip list --format=freeze"),
        ("gone-1.0-py3-none-any.whl", "does not exist on this machine"),
        ("numpy=1.26=py311_0", "where conda writes ="),
        ("numpy scipy", "not a requirement"),
        ("numpy 1.26", "not a requirement"),
        ("base.txt", "-r FILE"),
        ("-r gone.txt", "gone.txt cannot be read"),
        ("-r requirements.txt", "includes itself"),
        ("-r pyproject.toml", "not in pip's format"),
        ("-r https://me:s3cret@host.example/r.txt", "only files on this machine"),
        ("-f wheels", "needs its absolute path"),
        ("--user", "not supported"),
        ("--index-url", "needs a value"),
        ("-i 'https://me:s3cret@host.example", "not closed"),
        ("numpy --config-settings a=b", "only --hash"),
        ("-i https://${NO_SUCH_TOKEN}@host.example", "NO_SUCH_TOKEN is not set"),
        ("https://me:s3cret@host.example/x.zip?token=s3cret", "needs the name of its package"),
        ("x @ git+https://s3cret@host.example/x.git", "use git+ssh"),
        ("-i https://me:s3cret/s3cret@host.example/simple", "write / as %2F"),
        ("x @ file://[host/x.whl", "Invalid IPv6"),
        ("x y @ https://me:s3cret@host.example/x.zip", "not a requirement"),
        ("n\0u\0m\0", "not UTF-8"),
    ],
)
def test_a_bad_line_is_named_with_its_file_and_number(tmp_path, line, problem):
    (path := tmp_path / "requirements.txt").write_text(f"six \\\n ==1\n{line}\n")
    with pytest.raises(InvalidInputError, match=rf"requirements.txt, line 3: .*{re.escape(problem)}") as raised:
        read_requirements(path)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    "value",
    ["numpy", "requirements.txt", b"numpy", {"numpy": "1"}, None, [1], [""], ["a\0"], Path("~no-such-user/r.txt")],
)
def test_only_a_list_of_texts_or_a_path_will_do(value):
    with pytest.raises(InvalidInputError, match=r"^requirements"):
        read_requirements(value)


def test_adding_leaves_what_is_there():
    assert not read_requirements(["# none", "--pre"])
    assert lines(read_requirements(iter(["Dask[array]<3"])).adding(["dask", "toolz", "toolz"])) == [
        "dask[array]<3",
        "toolz",
    ]


def test_names_and_dependencies_take_the_versions_here(install_here):
    install_here(
        "app", "1.0+cpu", ["lib[more]", "mine", "win; os_name == 'nt'", "unasked; extra == 'more'", "old (>=1.x)"]
    )
    install_here("lib", "2.0", ["deep; extra == 'more'", "app"])
    install_here("mine", "0.1", editable=True)
    for name in ("deep", "win", "unasked"):
        install_here(name, "3.0")

    made = recipe("app", "unknown")
    assert lines(made.requirements) == ["app==1.0", "unknown"]
    assert made.preferred == {"lib": "2.0", "deep": "3.0"}
    assert recipe("app>=1").preferred == {"app": "1.0", "lib": "2.0", "deep": "3.0"}
    assert recipe("app", "lib<2").preferred == {}
    assert recipe("app==0.9").preferred == {}
    assert recipe("app==1.0 --hash=sha256:aa").preferred == {}
    assert lines(recipe("app", "app<1").requirements) == ["app", "app<1"]
    assert lines(recipe("mine==0.1").requirements) == ["mine==0.1"]
    with pytest.raises(InvalidInputError, match="mine is an editable install"):
        recipe("mine")


def test_the_digest_follows_the_content_and_not_its_spelling(install_here, tmp_path):
    install_here("app", "1.0", ["lib"])
    install_here("lib", "1.0")
    first = recipe("app", "b>1,<3").digest
    assert recipe("B <3, >1  # why", "APP==1.0", "app==1.0").digest == first
    assert recipe("app", "b>1,<3", "--pre").digest != first
    install_here("lib", "2.0")
    assert recipe("app", "b>1,<3").digest != first
    digests = {recipe(str(make_wheel(tmp_path, "mine", note=note))).digest for note in ("old", "new")}
    assert len(digests) == 2


def test_a_folder_here_counts_with_the_wheels_of_the_listed_packages(tmp_path):
    wheel = make_wheel(tmp_path, "my_tool")
    first = recipe(f"-f {tmp_path}", "my-tool").digest
    make_wheel(tmp_path, "unlisted")
    assert recipe(f"-f {tmp_path}", "my-tool").digest == first
    make_wheel(tmp_path, "my_tool", note="rebuilt")
    assert recipe(f"-f {tmp_path}", "my-tool").digest != first

    wanted = read_requirements([str(wheel)])
    wheel.unlink()
    with pytest.raises(InvalidInputError, match=r"my_tool-1.0.*cannot be read: No such file"):
        make_recipe(wanted)


def test_credentials_are_not_shown():
    url = "https://me:p@ss@host.example/a-1-py3-none-any.whl?token=abc"
    assert (
        redact(f"for {url} (url: /a?token=abc)")
        == "for https://****@host.example/a-1-py3-none-any.whl?**** (url: /a?****)"
    )
    assert lines(read_requirements(["x @ git+https://host.example:8443/x.git@v1"]))[0].endswith(":8443/x.git@v1")
    assert "p@ss" not in repr(recipe(url, "-i https://me:p@ss@host.example"))


def test_platform_tags_reach_down_from_the_clusters_c_library():
    tags = platform_tags("linux-x86_64", "glibc 2.17")
    assert tags[:3] == ["manylinux_2_17_x86_64", "manylinux2014_x86_64", "manylinux_2_16_x86_64"]
    assert tags[-2:] == ["manylinux1_x86_64", "linux_x86_64"]
    assert platform_tags("linux-aarch64", "")[0] == "musllinux_1_2_aarch64"
