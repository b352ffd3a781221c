"""`clusters.toml`: what `connect` takes from it, how people write it, and adding to it. No login is made."""

import concurrent.futures
import os
import sys
import textwrap

import pytest

from cerulean_async import InvalidInputError, connect
from cerulean_async.schedulers import cluster_file as storage
from cerulean_async.schedulers import kinds, routes
from cerulean_async.schedulers.dialects.direct.dialect import Direct
from cerulean_async.schedulers.saved_clusters import SavedClusters, resolve

SAMPLE = """\
# Mine.
default = "alpha"  # The big one.

[clusters.alpha]
url = "slurm+ssh://alpha?slurm_cluster=one"
prefix = '''
module load slurm
export A=1'''
state_directory = "~/records"
poll_interval = "2m"

[clusters.alpha.job]  # For every job.
account = "project42"
memory = "2G"

# The small one.
[clusters.beta]
url = "condor+openssh://ada@beta"
"""
ALPHA = '[clusters.alpha]\nurl = "slurm+ssh://alpha"\n'
JOB = ALPHA + "[clusters.alpha.job]\n"


@pytest.fixture
def built(monkeypatch):
    """Gives the arguments with which `connect` builds a scheduler for Slurm."""
    calls = []
    original = kinds.SlurmScheduler.__init__

    def spy(self, terminal, prefix="", *, slurm_cluster: str | None = None, **settings):
        calls.append({"prefix": prefix, "slurm_cluster": slurm_cluster, **settings})
        original(self, terminal, prefix, slurm_cluster=slurm_cluster, **settings)

    def built(*arguments, **keywords):
        connect(*arguments, **keywords)
        return calls[-1]

    monkeypatch.setattr(kinds.SlurmScheduler, "__init__", spy)
    return built


def test_a_name_and_the_default_give_all_that_is_saved(cluster_file, built):
    cluster_file.write_text(SAMPLE)
    expected = {
        "prefix": "module load slurm\nexport A=1",
        "slurm_cluster": "one",
        "state_directory": "~/records",
        "poll_interval": 120,
        "job_defaults": {"account": "project42", "memory": 2048},
    }
    assert built("alpha") == built() == built("alpha", prefix=None, poll_interval=None) == expected
    assert repr(connect("beta")) == "<CondorScheduler on ada@beta>"


def test_arguments_win_even_where_they_are_the_usual_value(cluster_file, built):
    cluster_file.write_text(SAMPLE)
    given = {"prefix": "", "state_directory": "~/.cerulean", "poll_interval": 30, "slurm_cluster": "two"}
    assert built("alpha", **given).items() >= given.items()
    assert built(job_defaults={"memory_per_cpu": 5})["job_defaults"] == {"account": "project42", "memory_per_cpu": 5}
    assert built(job_defaults={"account": None})["job_defaults"] == {"account": None, "memory": 2048}
    assert repr(connect("beta", username="bob")) == "<CondorScheduler on bob@beta>"


def test_a_wrong_argument_is_not_blamed_on_the_file(cluster_file):
    cluster_file.write_text(SAMPLE)
    with pytest.raises(InvalidInputError, match=r"^poll_interval: must be more than 0"):
        connect("alpha", poll_interval=0)


def test_a_url_needs_no_file_and_a_faulty_entry_spoils_no_other(cluster_file):
    cluster_file.write_text("not TOML")
    assert repr(connect("slurm+ssh://alpha")) == "<SlurmScheduler on alpha>"
    assert type(connect("Slurm")) is kinds.SlurmScheduler
    cluster_file.write_text(ALPHA + "[clusters.beta]\nurl = 1")
    assert repr(connect("alpha")) == "<SlurmScheduler on alpha>"


def test_an_unknown_name_lists_the_known_ones(cluster_file):
    with pytest.raises(InvalidInputError, match=f"no cluster is saved in {cluster_file}"):
        connect("alpha")
    cluster_file.touch()
    with pytest.raises(InvalidInputError, match=f"no cluster is saved in {cluster_file}"):
        connect("alpha")
    cluster_file.write_text(SAMPLE)
    with pytest.raises(InvalidInputError, match=f"did you mean 'alpha'.*; {cluster_file} has alpha, beta"):
        connect("alpah")
    cluster_file.write_text(ALPHA)
    with pytest.raises(InvalidInputError, match=r"no default cluster; .* has alpha"):
        connect()


def test_a_cluster_that_was_saved_as_pbs_keeps_its_name(cluster_file):
    assert type(connect("pbs")) is kinds.PbsScheduler
    cluster_file.write_text('[clusters.pbs]\nurl = "torque+ssh://alpha"\n')
    assert type(connect("pbs")) is kinds.TorqueScheduler
    assert type(connect("pbs+ssh://alpha")) is kinds.PbsScheduler


def test_a_saved_name_wins_over_a_scheduler_that_is_added_later(cluster_file, monkeypatch):
    monkeypatch.setitem(routes.SCHEDULERS, type("Later", (Direct,), {"name": "alpha"}), kinds.DirectScheduler)
    assert type(connect("alpha")) is kinds.DirectScheduler
    cluster_file.write_text(ALPHA)
    assert type(connect("alpha")) is kinds.SlurmScheduler


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_file_is_in_the_users_configuration_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("CERULEAN_CONFIG", "")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert storage.location() == tmp_path / "cerulean/clusters.toml"


def test_local_paths_start_at_the_file(cluster_file):
    cluster_file.write_text(ALPHA + 'ssh_config = "config"\nclient_keys = "~/key"\nstate_directory = "records"')
    assert resolve("alpha").options == {
        "ssh_config": str(cluster_file.parent / "config"),
        "client_keys": [os.path.expanduser("~/key")],
        "state_directory": "records",
    }


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ('time_reserved = "2h"', 7200),
        ('time_reserved = "1-00:30:00"', 88200),
        ("time_reserved = 02:30:00", 9000),
        ("time_reserved = 600", 600),
        ('memory_per_cpu = "1.5 GB"', 1536),
        ("account = 4711", "4711"),
        ('cpus_per_process = "4"', 4),
        ('exclude_nodes = "n1, n2"', ("n1", "n2")),
        ('extra_scheduler_options = ["--qos=long", "-C big"]', "--qos=long\n-C big"),
    ],
)
def test_job_defaults_as_people_write_them(cluster_file, line, value):
    cluster_file.write_text(JOB + line)
    assert resolve("alpha").options["job_defaults"] == {line.split()[0]: value}


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        "\ufeff" + SAMPLE,
        SAMPLE.rstrip(),
        SAMPLE.replace(" = ", "\t=\t").replace("\n[", "\n\t["),
    ],
    ids=["crlf", "cr", "bom", "no-final-newline", "tabs"],
)
def test_the_file_as_editors_save_it(cluster_file, saved):
    cluster_file.write_text(SAMPLE)
    expected = resolve(None), resolve("beta")
    cluster_file.write_bytes(saved.encode())
    assert (resolve(None), resolve("beta")) == expected


@pytest.mark.parametrize(
    ("text", "key", "cause"),
    [
        ('defualt = "alpha"\n' + ALPHA, "defualt", "did you mean 'default'?"),
        ('default = "alfa"\n' + ALPHA, "default", "did you mean 'alpha'?"),
        ('default = "ALPHA"\n' + ALPHA, "default", "did you mean 'alpha'?"),
        ('default = "alpha."\n' + ALPHA, "default", "did you mean 'alpha'?"),
        ('default = "ａｌｐｈａ"\n' + ALPHA, "default", "the choices are alpha"),
        (ALPHA + "[clusters.alpha.job_defaults]", "clusters.alpha.job_defaults", "did you mean 'job'?"),
        ("default = true\n" + ALPHA, "default", "expected a string"),
        (ALPHA + 'default = "alpha"', "clusters.alpha.default", "at the top of the file"),
        (ALPHA.replace("clusters", "cluster"), "cluster", "did you mean 'clusters'?"),
        (ALPHA.replace("clusters.", ""), "alpha", "write [clusters.alpha]"),
        ('[[clusters]]\nname = "alpha"', "clusters", "as in [clusters.alpha]"),
        ('[clusters]\nalpha = "slurm"', "clusters.alpha", "must be a table"),
        (ALPHA.replace(".alpha", ".slurm"), "clusters.slurm", "a scheduler's name"),
        (ALPHA.replace(".alpha", '."a b"'), "clusters.a b", "only letters"),
        (ALPHA.replace(".alpha", ".alpha.org"), "clusters.alpha.org", 'write [clusters."alpha.org"]'),
        ("[clusters.alpha]", "clusters.alpha.url", "is required"),
        (ALPHA.replace("url", "URL"), "clusters.alpha.URL", "did you mean 'url'?"),
        (ALPHA.replace("url", "host"), "clusters.alpha.host", "did you mean 'url'?"),
        (ALPHA.replace("slurm+ssh://", ""), "clusters.alpha.url", "must be SCHEDULER"),
        (ALPHA.replace("//", "//me:hunter2@"), "clusters.alpha.url", "must not hold a password"),
        (ALPHA.replace("//alpha", "//al;pha"), "clusters.alpha.url", "its host is not"),
        (ALPHA + 'password = "hunter2"', "clusters.alpha.password", "cannot be kept in this file"),
        (ALPHA + 'passphrase = "hunter2"', "clusters.alpha.passphrase", "cannot be kept in this file"),
        (ALPHA + 'prefx = ""', "clusters.alpha.prefx", "did you mean 'prefix'?"),
        (ALPHA + 'ssh-config = "x"', "clusters.alpha.ssh-config", "did you mean 'ssh_config'?"),
        (ALPHA + 'zzz = ""', "clusters.alpha.zzz", "the choices are url, prefix"),
        (ALPHA + 'partition = "x"', "clusters.alpha.partition", "'queue_name' belongs under [clusters.alpha.job]"),
        (ALPHA + "prefix = 1", "clusters.alpha.prefix", "expected a string"),
        (ALPHA + 'poll_interval = "soon"', "clusters.alpha.poll_interval", "write 90s"),
        (ALPHA + "keepalive = true", "clusters.alpha.keepalive", "not bool"),
        (ALPHA + 'check_host_key = "false"', "clusters.alpha.check_host_key", "without quotes"),
        (ALPHA + 'username = "a b"', "clusters.alpha.username", "is not a user's name"),
        (ALPHA + "job = 1", "clusters.alpha.job", "must be a table"),
        (JOB + 'acount = "x"', "clusters.alpha.job.acount", "did you mean 'account'?"),
        (JOB + 'time = "1h"', "clusters.alpha.job.time", "did you mean 'time_reserved'?"),
        (JOB + 'prefix = "x"', "clusters.alpha.job.prefix", "'prefix' belongs under [clusters.alpha]"),
        (JOB + 'command = "x"', "clusters.alpha.job.command", "is not a known key"),
        (JOB + 'time_reserved = "30"', "clusters.alpha.job.time_reserved", "needs a unit"),
        (JOB + 'memory = "1,5G"', "clusters.alpha.job.memory", "as a size"),
        (JOB.replace("slurm", "condor") + 'queue_name = "x"', "clusters.alpha.job.queue_name", "cannot honour"),
        (JOB + "memory = 1\nmemory_per_cpu = 1", "clusters.alpha.job.memory_per_cpu", "beside memory"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_names_the_file_the_key_and_the_way_out(cluster_file, text, key, cause):
    cluster_file.write_text(text)
    with pytest.raises(InvalidInputError) as raised:
        connect("alpha")
    assert raised.value.field == f"{cluster_file}: {key}"
    assert cause in raised.value.problem
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ALPHA.encode("utf-16"), "save it as UTF-8"),
        (ALPHA.encode("utf-16-le"), "save it as UTF-8"),
        (f"# é\n{ALPHA}".encode("cp1252"), "save it as UTF-8"),
        (f"```toml\n{ALPHA}```", "line 1.*belong to Markdown"),
        (ALPHA.replace(" =", "\N{NO-BREAK SPACE}="), "line 2.*no-break space"),
        (ALPHA + "prefix = “x”", "line 3.*curly quotes"),
        (ALPHA + "password = hunter2", "line 3.*put text in quotes"),
        (ALPHA + "prefix: x", "line 3.*equals sign"),
        (ALPHA + r'ssh_config = "C:\Users\ada"', "line 3.*'single' quotes"),
        (ALPHA + ALPHA, "twice.*line 3"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * (2**20 + 1), "larger than 1 MiB"),
    ],
    ids=lambda value: repr(value[-16:]),
)
def test_a_file_that_is_not_toml_is_refused_with_the_likely_cause(cluster_file, content, cause):
    cluster_file.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InvalidInputError, match=f"^{cluster_file}: .*{cause}") as raised:
        connect("alpha")
    assert "hunter2" not in str(raised.value)


def add(path, name, as_default=False, **entry):
    def check(tables):
        SavedClusters(path, tables).get(name)

    storage.add(path, name, {"url": "direct", **entry}, as_default=as_default, check=check)


def test_adding_keeps_the_text_the_mode_and_a_link(cluster_file):
    (real := cluster_file.with_name("real.toml")).write_text(SAMPLE)
    real.chmod(0o640)
    cluster_file.symlink_to(real)
    add(cluster_file, "gamma.org", as_default=True, prefix="echo \"\\\" '$a'\n", job={"account": "x"})
    assert real.read_text().startswith(SAMPLE.replace('"alpha"', '"gamma.org"'))
    assert (cluster_file.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert resolve(None).options == {"prefix": "echo \"\\\" '$a'\n", "job_defaults": {"account": "x"}}


@pytest.mark.parametrize(
    "before",
    [
        "# Only a comment.",
        f"# Above.\n{ALPHA}# Below.",
        'clusters.alpha.url = "slurm"',
        'clusters = {alpha = {url = "slurm"}}',
        '[clusters]\nalpha = {url = "slurm"}',
        textwrap.indent(JOB, "  "),
    ],
)
def test_a_cluster_can_be_added_to_any_layout(cluster_file, before):
    cluster_file.write_text(before)
    tables = storage.read(cluster_file).get("clusters", {})
    add(cluster_file, "new", as_default=True, job={"account": "x"})
    new = {"url": "direct", "job": {"account": "x"}}
    assert storage.read(cluster_file) == {"default": "new", "clusters": {**tables, "new": new}}
    assert cluster_file.read_text().count("#") == before.count("#")


def test_an_add_that_fails_leaves_the_file_as_it_was(cluster_file, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space")

    cluster_file.write_text(SAMPLE)
    with pytest.raises(InvalidInputError, match="exists already"):
        add(cluster_file, "alpha")
    with pytest.raises(InvalidInputError, match="did you mean 'prefix'"):
        add(cluster_file, "gamma", prefx="")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        add(cluster_file, "gamma")
    assert cluster_file.read_text() == SAMPLE
    assert {path.name for path in cluster_file.parent.iterdir()} <= {"clusters.toml", ".clusters.toml.lock"}


def test_what_is_no_regular_file_is_not_replaced(cluster_file):
    os.mkfifo(cluster_file)
    with pytest.raises(InvalidInputError, match="not a regular file"):
        add(cluster_file, "alpha")


def test_adds_at_the_same_time_lose_nothing(tmp_path):
    path, names = tmp_path / "new/clusters.toml", [f"c{number}" for number in range(8)]
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda name: add(path, name), names))
    assert sorted(storage.read(path)["clusters"]) == names
