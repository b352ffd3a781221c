"""What LSF is told: the probe, the options of bsub, batch scripts, and LSF's part of job.sh."""

import os
import re
import subprocess

import pytest

from cerulean_async import InvalidInputError, JobDescription, LsfScheduler, SetupError, connect, current_job
from cerulean_async.errors import SchedulerUnavailableError
from cerulean_async.jobs import BatchScript, snapshot
from cerulean_async.schedulers.dialects import WHOLE, JobId, Reply, Submission, SubmitFailure, resolve
from cerulean_async.schedulers.dialects.lsf import Lsf

FOLDER = "/home/me/.cerulean/v1/lsf-alpha/jobs/0123456789abcdef0123"
LSID = (
    "IBM Spectrum LSF Standard 10.1.0.14, Jan 01 2024\nCopyright IBM\n\nMy cluster name is alpha\nMy master name is m\n"
)
IN_MEGABYTES = "LSF_UNIT_FOR_LIMITS=MB\n"
PER_SLOT = "\tRESOURCE_RESERVE_PER_TASK = Y\n"


def probe(conf=IN_MEGABYTES, params="", lsid=LSID):
    bparams = f"\tMAX_JOB_ARRAY_SIZE = 4000\n{params}"
    return Lsf().parse_probe([Reply(0, lsid, ""), Reply(0, bparams, ""), Reply(0 if conf else 1, conf, "")])


def bash(script, **variables):
    return subprocess.check_output(["bash", "-c", script], text=True, env={"PATH": os.defpath, **variables})


def run_bsub(spec, site=None, **submission):
    """Run the submit command with a function in bsub's place. Return its arguments and its input."""
    defaults = {"tag": FOLDER[-20:], "folder": FOLDER, "name": spec.name or "cerulean", "count": 1}
    defaults["stdout"] = spec.resources.system_out_file or "/log"
    defaults["stderr"] = spec.resources.system_err_file or "/log"
    dialect = Lsf().configured(site or probe())
    command = dialect.submit_command(Submission(resources=spec.resources, **defaults | submission))
    program, *words, text = bash(f"cr_bounded() {{ printf '%s\\0' \"$@\"; cat; }}\n{command}").split("\0")
    assert program == "bsub"
    return words, text


def job(options=None, defaults=None, **fields):
    description = JobDescription(command="true", extra_scheduler_options=options, **fields)
    return resolve(Lsf(), snapshot(description), defaults or {})


def script(text):
    return resolve(Lsf(), Lsf().read_script(BatchScript(path="run.lsf", text=text, working_directory="/work")), {})


def values(words, flag):
    return [words[place + 1] for place, word in enumerate(words) if word == flag]


def test_the_probe_finds_the_site():
    found = probe()
    assert (found.cluster, found.version, found.max_array_size) == ("alpha", "10.1.0.14", 4000)


@pytest.mark.parametrize(
    ("first_line", "problem"),
    [
        ("IBM Platform LSF Standard 9.1.3.0, Jul 04 2014", "9.1.3.0 is too old"),
        ("IBM Spectrum LSF Standard 10.1.0.0, Jul 08 2016", "too old"),
        ("Slurm 23.02.1, Feb 1 2023", "belongs to 'Slurm"),
        ("volclava project 2.2, Dec 31 2026", "not to IBM's LSF"),
    ],
)
def test_the_probe_refuses_what_is_not_lsf_10(first_line, problem):
    with pytest.raises(SetupError, match=problem):
        probe(lsid=f"{first_line}\n\nMy cluster name is alpha\n")


@pytest.mark.parametrize("bparams", [Reply(255, "", "LSF is down. Please wait ...\n"), Reply(0, "\tCLEAN_PER", "")])
def test_the_probe_does_not_guess_the_rules_of_a_site_that_does_not_answer(bparams):
    with pytest.raises(SchedulerUnavailableError, match="bparams"):
        Lsf().parse_probe([Reply(0, LSID, ""), bparams, Reply(0, IN_MEGABYTES, "")])


def test_the_probe_reads_only_the_settings_of_lsf_conf_that_hold(tmp_path):
    (tmp_path / "lsf.conf").write_text(
        '#LSF_UNIT_FOR_LIMITS=KB\n LSF_UNIT_FOR_LIMITS="gb" # big\n#LSB_JOB_MEMLIMIT=y\n'
    )
    rules = probe(bash(Lsf().probe_commands()[2], LSF_ENVDIR=str(tmp_path))).memory
    assert (rules.unit, rules.limited_per_job) == ("G", False)


def test_a_plain_job_is_never_rerun_and_shows_nothing_of_its_command_or_environment():
    words, text = run_bsub(job(environment={"TOKEN": "hunter2"}))
    assert words == ["-J", "cerulean", "-o", "/log", "-env", "PATH=/usr/local/bin:/usr/bin:/bin", "-Q", "199", "-rn"]
    assert text == f"/bin/bash {FOLDER}/job.sh\n"


def test_odd_text_stays_text():
    folder = "/home/it's me; (x) &/jobs/0123456789abcdef0123"
    words, text = run_bsub(job(name="$(id) a[1-9]%2"), folder=folder, stdout=f"{folder}/log")
    assert values(words, "-J") == ["__id__a_1-9__2"]
    assert values(words, "-o") == [f"{folder}/log"]
    assert bash(f"printf '%s|' {text}") == f"/bin/bash|{folder}/job.sh|"


@pytest.mark.parametrize(
    ("options", "fields", "expected"),
    [
        (None, {"queue_name": "a,b", "account": "p1"}, {"-q": ["a b"], "-P": ["p1"]}),
        ("-q long -W 5:00", {"queue_name": "short", "time_reserved": 61}, {"-q": ["short"], "-W": ["2"]}),
        (None, {"cpus_per_process": 4}, {"-n": ["4"], "-R": ["span[hosts=1]"]}),
        (None, {"num_nodes": 3, "mpi_processes_per_node": 2}, {"-n": ["6"], "-R": ["span[ptile=2]"]}),
        ("-n8 -R'span[ptile=4]'", {}, {"-n": ["8"], "-R": ["span[ptile=4]"]}),
        ("-n 8 -R 'span[ptile=4]'", {"mpi_processes_per_node": 3}, {"-n": ["6"], "-R": ["span[ptile=3]"]}),
        ("-n 5 -R 'fast span[hosts=1]'", {"num_nodes": 4}, {"-n": ["8"], "-R": ["fast", "span[ptile=2]"]}),
        ("-R 'span[ptile=4]'", {"num_nodes": 2}, {"-n": ["8"], "-R": ["span[ptile=4]"]}),
        ("-M 9 -R 'rusage[mem=9:duration=5]'", {"memory": 64}, {"-M": ["64"], "-R": ["rusage[mem=64]"]}),
        ("-R 'rusage[tmp=5, mem=9]'", {"memory": 64}, {"-R": ["rusage[tmp=5]", "rusage[mem=64]"]}),
        ("-R 'rusage[mem=9:gmem=5]'", {"memory": 64}, {"-R": ["rusage[gmem=5]", "rusage[mem=64]"]}),
        (None, {"include_nodes": ["a", "b"]}, {"-m": ["a b"]}),
        (None, {"exclude_nodes": ["a-1", "b"]}, {"-R": ["select[hname!='a-1' && hname!='b']"]}),
        (None, {"gpus_per_node": 2, "gpu_type": "A100"}, {"-gpu": ["num=2:gmodel=A100"]}),
        ("-gpu num=4:j_exclusive=yes", {"gpus_per_node": 1}, {"-gpu": ["num=1:j_exclusive=yes"]}),
        ("-gpu - -x", {}, {"-gpu": ["-"]}),
        ("-env all", {}, {"-env": ["all"]}),
        ("-oo /o.%J -e /e/", {}, {"-oo": ["/o.%J"], "-o": [], "-e": ["/e/%J.err"]}),
        ("-o /o", {}, {"-o": ["/o"], "-e": []}),
        ("-oo /o", {"stdout_file": "mine"}, {"-oo": [], "-o": ["/log"]}),
    ],
)
def test_fields_are_merged_with_native_options(options, fields, expected):
    words, _ = run_bsub(job(options, **fields))
    assert {flag: values(words, flag) for flag in expected} == expected


@pytest.mark.parametrize(
    ("options", "fields", "switches"),
    [
        (None, {"rerunnable": True, "hold": True}, ["-r", "-H"]),
        ("-r", {}, ["-r"]),
        ("-r -rn -H", {"hold": True}, ["-rn", "-H"]),
        (None, {"requeue_on": [75]}, ["-rn"]),
        (None, {"notify_email": "me@example.org"}, ["-rn", "-Ne"]),
        ("-N", {"notify_email": "me@example.org"}, ["-N", "-rn"]),
    ],
)
def test_switches(options, fields, switches):
    words, _ = run_bsub(job(options, **fields))
    assert [word for word in words if word in ("-r", "-rn", "-H", "-N", "-Ne", "-ti")] == switches


@pytest.mark.parametrize(
    ("conf", "params", "limit", "reserved"),
    [
        (IN_MEGABYTES, "", "1000", "1000"),
        ("LSF_UNIT_FOR_LIMITS=KB\n", "", "1024000", "1024000"),
        ("LSF_UNIT_FOR_LIMITS=G\n", "", "1", "0.977"),
        ("", "", "1000MB", "1000MB"),
        (IN_MEGABYTES, PER_SLOT, "1000", "250"),
        (IN_MEGABYTES, "\tRESOURCE_RESERVE_PER_TASK = N\n", "1000", "1000"),
        (f"{IN_MEGABYTES}LSB_JOB_MEMLIMIT=y\n", "", "2000", "1000"),
    ],
)
@pytest.mark.parametrize("memory", [{"memory": 1000}, {"memory_per_cpu": 250}])
def test_memory_is_counted_as_the_site_counts_it(conf, params, limit, reserved, memory):
    words, _ = run_bsub(job(num_nodes=2, cpus_per_process=4, **memory), probe(conf, params))
    assert (values(words, "-M"), values(words, "-R")) == ([limit], [f"rusage[mem={reserved}] span[ptile=4]"])


def test_gpus_count_for_each_host_even_where_resources_count_for_each_slot():
    words, _ = run_bsub(job(gpus_per_node=2), probe(params=PER_SLOT))
    assert values(words, "-gpu") == ["num=2/host"]


def test_an_array_has_its_throttle_and_a_log_for_each_task():
    log = Lsf().array_log(FOLDER, rerunnable=False)
    words, _ = run_bsub(job(name="sim"), count=3, max_running=2, stdout=log, stderr=log)
    assert (values(words, "-J"), values(words, "-o")) == (["sim[1-3]%2"], [f"{FOLDER}/log-%I"])


def test_dependencies_join_a_pasted_one_and_end_the_child_of_a_failed_parent():
    after, behind = [JobId("7", 2), JobId("8", WHOLE)], [JobId("9")]
    words, _ = run_bsub(job("-w 'done(a) || done(b)'"), after=after, behind=behind)
    assert values(words, "-w") == ["(done(a) || done(b)) && done(7[2]) && done(8) && ended(9)"]
    assert "-ti" in words
    assert "-ti" not in run_bsub(job(), behind=behind)[0]


def test_native_options_stand_for_fields_and_keep_defaults_away():
    defaults = {"queue_name": "other", "time_reserved": 9, "memory": 5, "account": "p1"}
    spec = job('#BSUB -J sim -q long\n#BSUB -W 1:30/big\n#BSUB -R "rusage[mem=7]" -cwd /w -i in', defaults)
    assert (spec.name, spec.working_directory, spec.stdin_file) == ("sim", "/w", "in")
    assert (Lsf().queue_name(spec.resources), Lsf().time_limit(spec.resources)) == ("long", 5400)
    assert (spec.resources.memory, spec.resources.account) == (None, "p1")


@pytest.mark.parametrize(
    ("options", "fields", "problem"),
    [
        ("-K", {}, "would not return a job"),
        ("-Is", {}, "would not return a job"),
        ("-pack jobs", {}, "cannot be traced"),
        ("-Q 'all ~0'", {}, "use requeue_on"),
        ("-is input", {}, "use -i"),
        ("-J 'a[1-3]'", {}, "use submit_many"),
        ("-x ./other", {}, "'./other' is no option of bsub"),
        ("--time=5", {}, "no option of bsub"),
        ("-q", {}, "-q needs a value"),
        ("-cwd /w/%J", {}, "cannot use patterns"),
        ("-i in.%I", {}, "cannot use patterns"),
        ("-o out.%U", {}, "% before a capital"),
        (None, {"system_out_file": "100%Job"}, "% before a capital"),
        (None, {"system_err_file": "`id`"}, "cannot use a path with '`'"),
        ("-R '1*{big} + 4*{small}'", {"memory": 5}, "compound -R"),
        ("-nnodes 2", {"num_nodes": 2}, "-nnodes cannot be joined"),
        (None, {"launcher": "srun"}, "LSF has no srun"),
        (None, {"after": ["0"]}, "not a LSF job id"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, fields, problem):
    with pytest.raises(InvalidInputError, match=re.escape(problem)):
        job(options, **fields)


@pytest.mark.parametrize("job_id", ["0", "00", "0[1]", "7[0]", "7[1-3]", "7_1", "-u all"])
def test_an_id_that_bkill_would_take_for_many_jobs_is_refused(job_id):
    with pytest.raises(InvalidInputError, match="job_id"):
        Lsf().parse_id(job_id)


@pytest.mark.parametrize(
    ("exit_code", "words", "failure"),
    [
        (255, "nowhere: No such queue. Job not submitted.", SubmitFailure.REFUSED),
        (255, "Request aborted by esub. Job not submitted.", SubmitFailure.REFUSED),
        (255, "User <me>: Pending job threshold reached. Job not submitted.", SubmitFailure.QUEUE_FULL),
        (255, "Failed in an LSF library call: LIM is down; try later. Job not submitted.", SubmitFailure.TRANSIENT),
        (255, "Failed in an LSF library call: Failed in sending/receiving a message", SubmitFailure.UNKNOWN),
        (124, "LSF is down. Please wait ...", SubmitFailure.UNKNOWN),
    ],
)
def test_what_a_failed_submit_means(exit_code, words, failure):
    assert Lsf().classify(exit_code, words) is failure


def test_a_script_keeps_its_array_its_files_and_its_environment():
    spec = script('#!/bin/bash -l\n#BSUB -J "a[1-9:4,20]%2"\n#BSUB -oo out.%I\necho\n  #BSUB -n 2 # two\n')
    words, _ = run_bsub(spec, count=4)
    assert (spec.name, spec.working_directory, spec.script.indices) == ("a", "/work", "1-9:4,20")
    assert spec.command.startswith("exec /bin/bash -l ")
    expected = {"-J": ["a[1-9:4,20]%2"], "-oo": ["out.%I"], "-n": ["2"], "-env": []}
    assert {flag: values(words, flag) for flag in expected} == expected


@pytest.mark.parametrize(("line", "output"), [("", "lsf-%J.out"), ("#BSUB -J a[1-2]", "lsf-%J_%I.out")])
def test_a_script_that_names_no_output_file_gets_one_in_place_of_a_mail(line, output):
    spec = script(f"{line}\necho\n")
    assert values(run_bsub(spec)[0], "-o") == [output]
    assert spec.command.startswith("exec /bin/sh ")


def test_a_script_finds_its_folders_its_index_and_its_input():
    spec = script("#BSUB -J a[3] -cwd sub -i in.%J.%I\ncat\n")
    shown = bash(
        f'{spec.setup}\necho "$LS_SUBCWD $CERULEAN_ARRAY_INDEX $cr_stdin $LSB_NTRIES"',
        LSB_JOBID="7",
        LSB_JOBINDEX="3",
        LSB_NTRIES="1",
    )
    assert (spec.working_directory, shown) == ("/work/sub", "/work 3 /work/sub/in.7.3 \n")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("#BSUB -J a[0-3]", "names no indices"),
        ("#BSUB -J a[x]", "names no indices"),
        ("#BSUB -K", "would not return a job"),
        ("#BSUB -cwd %J", "cannot use patterns"),
        ("#SBATCH -n 2", "another scheduler"),
    ],
)
def test_a_script_that_cannot_be_honoured_is_refused(line, problem):
    with pytest.raises(InvalidInputError, match=problem):
        script(f"{line}\necho\n")


@pytest.mark.parametrize(("index", "expected"), [("0", "7 0 7"), ("", "7 0 7"), ("10", "7 9 7[10]")])
def test_job_sh_knows_its_id(index, expected):
    shown = bash(f'{Lsf.identity}echo -n "$cr_native $cr_task $CERULEAN_JOB_ID"', LSB_JOBID="7", LSB_JOBINDEX=index)
    assert shown == expected


@pytest.mark.parametrize(("hosts", "expected"), [("a 4 b 2 ", "6 2 long"), ("", " 1 long")])
def test_job_sh_knows_its_allocation(hosts, expected):
    show = 'cr_find_allocation; echo -n "$cr_cpus $cr_nodes $cr_queue"'
    assert bash(Lsf.hooks + show, LSB_MCPU_HOSTS=hosts, LSB_QUEUE="long") == expected


def test_only_a_requeue_exits_with_the_code_on_which_lsf_runs_a_job_again():
    (code,) = values(run_bsub(job())[0], "-Q")
    calls = f"cr_finish() {{ echo $1; }}; cr_requeue; cr_exit {code}; cr_exit 99; cr_exit 0"
    assert bash(Lsf.hooks + calls).split() == [code, "1", "99", "0"]


@pytest.mark.parametrize(("index", "identity"), [("0", ("7", None)), ("3", ("7[3]", 3))])
def test_current_job(monkeypatch, index, identity):
    variables = {"LSB_JOBID": "7", "LSB_JOBINDEX": index, "LSB_MCPU_HOSTS": "a 1 b 2 a 3 ", "LSB_QUEUE": "long"}
    monkeypatch.setattr(os, "environ", variables)
    found = current_job()
    assert (found.scheduler, found.job_id, found.array_index) == ("lsf", *identity)
    assert (found.hosts, found.summary()["variables"]) == ({"a": 4, "b": 2}, {"LSB_QUEUE": "long"})


def test_current_job_does_not_guess_at_a_broken_list_of_hosts(monkeypatch):
    monkeypatch.setattr(os, "environ", {"LSB_JOBID": "7", "LSB_MCPU_HOSTS": "a 1 b"})
    with pytest.raises(SetupError, match="LSB_MCPU_HOSTS"):
        current_job()


def test_a_saved_cluster_that_is_named_lsf_stays_the_users(cluster_file):
    assert isinstance(connect("lsf"), LsfScheduler)
    cluster_file.write_text('[clusters.lsf]\nurl = "direct"\n')
    assert not isinstance(connect("lsf"), LsfScheduler)
    assert isinstance(connect("lsf+ssh://alpha"), LsfScheduler)


async def test_the_first_contact_warns_once_that_ibms_server_is_untested(tmp_path, caplog):
    answers = {"lsid": LSID, "bparams": "MAX_JOB_ARRAY_SIZE = 4000", **dict.fromkeys(("bsub", "bjobs", "bkill"), "")}
    for name, answer in answers.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{answer}'\n")
        (tmp_path / name).chmod(0o755)
    async with connect("lsf", prefix=f"PATH={tmp_path}:$PATH") as scheduler:
        assert await scheduler.describe() == await scheduler.describe()
    (warning,) = [record.message for record in caplog.records if record.name == "cerulean_async"]
    assert "never met IBM's own server" in warning
    assert "CERULEAN_TEST_URL=lsf+ssh://" in warning


def test_an_option_that_begins_like_another_is_read_whole():
    words, _ = run_bsub(job("-ptl 10 -eptl 20"))
    assert (values(words, "-ptl"), values(words, "-eptl")) == (["10"], ["20"])
