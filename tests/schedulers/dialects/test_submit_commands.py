"""What the dialects build from a description, with no scheduler. The tests on real daemons show that it is accepted."""

import pytest

from cerulean_async import InvalidInputError, JobDescription
from cerulean_async.jobs.spec import snapshot
from cerulean_async.schedulers.dialects import JobId, Reply, Submission
from cerulean_async.schedulers.dialects.condor.dialect import Condor
from cerulean_async.schedulers.dialects.gridengine.dialect import GridEngine
from cerulean_async.schedulers.dialects.slurm.dialect import Slurm
from cerulean_async.schedulers.dialects.torque.dialect import Torque
from cerulean_async.schedulers.dialects.values import parse_clock_time


def command(dialect, options=None, *, after=(), gated=False, **fields):
    spec = dialect.interpret(snapshot(JobDescription(command="true", extra_scheduler_options=options, **fields)))
    resources = spec.resources
    submission = Submission(
        tag="0" * 20,
        folder="/f",
        name="job",
        resources=resources,
        count=1,
        after=after,
        gated=gated,
        stdout=resources.system_out_file or "/f/log",
        stderr=resources.system_err_file or "/f/log",
    )
    return dialect.submit_command(submission)


def condor(version, domain=""):
    """The dialect after a probe of such a pool."""
    dialect = Condor()
    return dialect.configured(dialect.parse_probe([Reply(0, f"{version}\nhead\n20000\n", ""), Reply(0, domain, "")]))


def test_htcondors_version_decides_how_a_time_limit_is_kept():
    old, new = (command(condor(version), time_reserved=60) for version in ("9.3.2", "9.4.0"))
    assert ("periodic_hold = " in old, "allowed_job_duration = 60" in old) == (True, False)
    assert ("periodic_hold = " in new, "allowed_job_duration = 60" in new) == (False, True)


def test_htcondors_domain_is_required_only_where_the_probe_found_one():
    assert 'FileSystemDomain == "shared"' in command(condor("23.9.6", "shared\n"))
    assert "FileSystemDomain" not in command(condor("23.9.6"))


@pytest.mark.parametrize("line", ["max_idle = 1", "max_materialize = 1", "JobMaterializeLimit = 1"])
def test_a_factory_is_refused_only_where_it_could_pass_its_gate(line):
    with pytest.raises(InvalidInputError, match=r"cannot go with after or max_running, as HTCondor 24\.0\.1"):
        command(condor("24.0.1"), line, gated=True)
    assert line in command(condor("24.0.1"), line)
    assert line in command(condor("23.9.6"), line, gated=True)


@pytest.mark.parametrize(
    ("least", "kept"),
    [("60", True), ("61", False), ("59:59", True), ("60:01", False), ("1:00:01", False), ("0-1", True), ("0-2", False)],
)
def test_slurms_least_time_is_dropped_if_it_exceeds_the_limit(least, kept):
    assert ("--time-min" in command(Slurm(), f"--time-min={least}", time_reserved=3600)) == kept


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("2:00", 120), ("25:01:01", 90_061), ("1-01:01:01", 90_061), ("1:01:01:01", 90_061)]
    + [(text, None) for text in (None, "", "UNLIMITED", "1h", "-1", "1::2")],
)
def test_time_limits_as_schedulers_print_them(text, seconds):
    assert parse_clock_time(text) == seconds


@pytest.mark.parametrize(
    ("dialect", "options", "fields", "expected"),
    [
        (Slurm(), "--site-plugin value -Zx", {}, "--site-plugin value -Zx"),
        (Slurm(), "-o none", {}, "--output=/dev/null"),
        (Slurm(), r"-o '/a\\b%j'", {}, r"--output=/a\134\134b%j"),
        (Slurm(), "-x ./hosts", {"exclude_nodes": ["n1"]}, "cat ./hosts >>excluded-0"),
        (Torque(), "-l nodes=3:fast", {"include_nodes": ["a", "b"]}, "nodes=a:fast+b:fast"),
        (Torque(), "-l nodes=3:fast", {"num_nodes": 2}, "nodes=2:fast"),
        (GridEngine(), "-scope master -l h_rt=9", {"time_reserved": 60}, "-scope master -l 'h_rt=9' -scope global"),
    ],
)
def test_options_that_the_testbed_cannot_show(dialect, options, fields, expected):
    assert expected in command(dialect, options, **fields)


@pytest.mark.parametrize(
    ("dialect", "options", "words"),
    [
        (Slurm(), "-d 'afterok:1?afterok:2'", r"a --dependency that has a \?"),
        (Slurm(), "-i in.%j", "--input cannot have a pattern"),
        (Slurm(), "-o out.%b", "could not be found again"),
        (Slurm(), "--comment=$(date", r"has a \$\( that is not closed"),
        (Torque(), "--long", "no option of Torque's qsub"),
        (GridEngine(), "-i '$JOB_ID'", "cannot use the scheduler's variables"),
        (condor("23.9.6"), "if true\noutput = a\nendif", "cannot stand inside an if"),
    ],
)
def test_options_that_cannot_be_honoured(dialect, options, words):
    with pytest.raises(InvalidInputError, match=words):
        command(dialect, options, after=[JobId("1")])


@pytest.mark.parametrize("options", [None, "--gres=gpu:v100:4", "--gpus=v100:2"])
def test_the_fields_type_of_gpu_wins_on_slurm(options):
    words = command(Slurm(), options, gpus_per_node=2, gpu_type="a100")
    assert "--gres=gpu:a100:2" in words
    assert "v100" not in words


def test_a_site_that_cannot_honour_a_field_says_so_in_its_probe():
    def refused(config):
        answers = ["SGE 8.1.9", "cluster", config, "me"]
        return list(GridEngine().parse_probe([Reply(0, f"{answer}\n", "") for answer in answers]).refused_fields)

    assert refused("qmaster_params FORBID_RESCHEDULE=true") == ["requeue_on"]
    assert refused("qmaster_params FORBID_RESCHEDULE=false") == refused("qmaster_params none") == []
    probes = [Condor().parse_probe([Reply(0, f"{each}\nhead\n9\n", ""), Reply(0, "", "")]) for each in ("9.7", "9.8.0")]
    assert [list(probe.refused_fields) for probe in probes] == [["gpu_type"], []]
