import json
import os
import socket

import pytest

from cerulean_async import InvalidInputError, SetupError, current_job

HERE = socket.gethostname()
SLURM = {"SLURM_JOB_ID": "12", "SLURM_JOB_NODELIST": "n[08-10],gpu1", "SLURM_JOB_CPUS_PER_NODE": "4(x2),1,8"}
OURS_ON_SLURM = {
    **SLURM,
    "SLURM_ARRAY_JOB_ID": "11",
    "SLURM_ARRAY_TASK_ID": "1",
    "CERULEAN_SCHEDULER": "slurm",
    "CERULEAN_JOB_ID": "11_1",
    "CERULEAN_ARRAY_INDEX": "1001",
    "CERULEAN_NATIVE_MARKERS": "12|||",
}
OURS_DIRECT = {"CERULEAN_SCHEDULER": "direct", "CERULEAN_JOB_ID": "77", "CERULEAN_SLOTS": "3"}
JOB_AD = r"""AutoClusterId = 3
ClusterId = 48
Environment = "TOKEN=hunter2"
ExitBySignal = false
MyTag = "a \"q\" b\c = d"
Odd = "a" == "b"
ProcId = 2
Rank = Memory
RemoteUserCpu = 1.5E+00
RequestCpus = ifThenElse(Big, 8, 2)
Unset = undefined
"""


@pytest.fixture
def inside(monkeypatch, tmp_path):
    """Keywords name variables that point at files, and give their text."""

    def job_with(variables, **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(os, "environ", {**variables, **{name: str(tmp_path / name) for name in files}})
        return current_job()

    return job_with


def identity(job):
    return job.scheduler, job.job_id, job.array_index


def test_there_is_none_outside_a_job(inside):
    assert inside({"JOB_ID": "5", "SGE_ROOT": "/sge", "SLURM_CONF": "/conf", "SLURM_JOB_ID": ""}) is None


def test_slurms_compressed_lists_give_hosts_with_slots(inside):
    job = inside(SLURM)
    assert identity(job) == ("slurm", "12", None)
    assert (list(job.hosts.items()), job.slots) == ([("n08", 4), ("n09", 4), ("n10", 1), ("gpu1", 8)], 17)
    assert identity(inside({**SLURM, "SLURM_ARRAY_JOB_ID": "9", "SLURM_ARRAY_TASK_ID": "0"})) == ("slurm", "9_0", 0)


def test_torques_node_file_counts_slots_and_its_gpu_file_is_read_for_this_host(inside):
    job = inside({"PBS_JOBID": "22[3].vm"}, PBS_NODEFILE="b\nb\na\nb\n", PBS_GPUFILE=f"{HERE}-gpu2\nother-gpu0\n")
    assert identity(job) == ("torque", "22[3].vm", 3)
    assert (list(job.hosts.items()), job.gpus) == ([("b", 3), ("a", 1)], ("2",))


@pytest.mark.parametrize(
    ("variables", "hosts"),
    [
        ({"NCPUS": "8"}, {"b": 8, "a": 8}),
        ({"NCPUS": "1"}, {"b": 2, "a": 1}),
        ({"NCPUS": "3", "CERULEAN_OMPTHREADS": "3"}, {"b": 6, "a": 3}),
    ],
)
def test_pbs_is_told_from_torque_and_its_node_file_counts_processes(inside, variables, hosts):
    job = inside({"PBS_JOBID": "22[3].vm", "PBS_JOBDIR": "/home/me", **variables}, PBS_NODEFILE="b\nb\na\n")
    assert (identity(job), job.hosts) == (("pbs", "22[3].vm", 3), hosts)


def test_grid_engines_host_file_adds_up_queues(inside):
    variables = {"SGE_JOB_SPOOL_DIR": "/spool/7.1", "JOB_ID": "7", "SGE_TASK_ID": "undefined", "HOSTNAME": "a"}
    assert (identity(job := inside(variables)), job.hosts) == (("gridengine", "7", None), {"a": 1})
    job = inside({**variables, "SGE_TASK_ID": "4"}, PE_HOSTFILE="a 2 x@a UNDEFINED\nb 1 x@b <NULL>\na 3 y@a 0,1\n\n")
    assert (identity(job), job.hosts) == (("gridengine", "7.4", 4), {"a": 5, "b": 1})


def test_htcondors_ads_are_parsed(inside):
    job = inside(
        {}, _CONDOR_JOB_AD=JOB_AD, _CONDOR_MACHINE_AD='Machine = "m"\nCpus = 2\nAssignedGPUs = "GPU-1a, GPU-2b"'
    )
    assert (identity(job), job.hosts, job.gpus) == (("condor", "48.2", 2), {"m": 2}, ("GPU-1a", "GPU-2b"))
    values = [job.job_ad[name] for name in ("ExitBySignal", "MyTag", "Odd", "Rank", "RemoteUserCpu", "Unset")]
    assert values == [False, r'a "q" b\c = d', '"a" == "b"', "Memory", 1.5, None]


def test_an_htcondor_job_in_a_slot_left_by_a_larger_one_has_the_cpus_that_it_asked_for(inside):
    job_ad = "ClusterId = 48\nProcId = 0\nRequestCpus = 1"
    assert inside({}, _CONDOR_JOB_AD=job_ad, _CONDOR_MACHINE_AD='Machine = "m"\nCpus = 2').hosts == {"m": 1}


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        ({"SLURM_JOB_GPUS": "2,3"}, ("2", "3")),
        ({"SLURM_JOB_GPUS": "2,3", "CUDA_VISIBLE_DEVICES": "0,1"}, ("0", "1")),
        ({"SLURM_JOB_GPUS": "2,3", "CUDA_VISIBLE_DEVICES": ""}, ()),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, ()),
        ({"ROCR_VISIBLE_DEVICES": "1"}, ("1",)),
    ],
)
def test_gpus_are_those_that_the_runtime_sees(inside, variables, gpus):
    assert inside({**SLURM, **variables}).gpus == gpus


def test_our_index_is_the_position_in_the_list(inside):
    assert identity(inside(OURS_ON_SLURM)) == ("slurm", "11_1", 1001)


def test_our_job_on_a_scheduler_that_has_no_reader_has_its_id_and_no_guessed_hosts(inside):
    job = inside({"CERULEAN_SCHEDULER": "toy", "CERULEAN_JOB_ID": "7"})
    assert (identity(job), job.hosts, job.gpus) == (("toy", "7", None), {}, ())


def test_our_job_wins_over_the_one_that_encloses_it(inside):
    job = inside({**SLURM, **OURS_DIRECT, "CERULEAN_NATIVE_MARKERS": "12|||"})
    assert (identity(job), job.hosts) == (("direct", "77", None), {HERE: 3})


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({**OURS_DIRECT, "CERULEAN_NATIVE_MARKERS": "|||", **SLURM}, ("slurm", "12", None)),
        ({**OURS_ON_SLURM, "PBS_JOBID": "5.vm"}, ("torque", "5.vm", None)),
        ({**OURS_ON_SLURM, "SLURM_JOB_ID": "30", "SLURM_ARRAY_JOB_ID": "29"}, ("slurm", "29_1", 1)),
        ({**OURS_ON_SLURM, "SLURM_JOB_ID": "30"}, ("slurm", "30", None)),  # sbatch passes the array's variables on.
    ],
)
def test_a_job_that_inherited_our_variables_is_itself(inside, variables, expected):
    assert identity(inside(variables)) == expected


def test_host_files_come_in_both_styles(inside):
    job = inside(SLURM)
    assert job.mpi_hostfile() == "n08 slots=4\nn09 slots=4\nn10 slots=1\ngpu1 slots=8\n"
    assert job.mpi_hostfile("mpich", cpus_per_process=4) == "n08:1\nn09:1\ngpu1:2\n"
    for field, value in (("style", "lam"), ("cpus_per_process", 9)):
        with pytest.raises(InvalidInputError, match=field):
            job.mpi_hostfile(**{field: value})


def test_hosts_are_not_guessed_where_the_node_file_is_absent(inside, tmp_path):
    job = inside({"PBS_JOBID": "1.vm", "PBS_NODEFILE": str(tmp_path / "missing")})
    assert job.hosts == {}
    with pytest.raises(SetupError, match="first host"):
        job.mpi_hostfile()


def test_nonsense_is_an_error_that_names_the_cause(inside):
    with pytest.raises(SetupError, match="SLURM_JOB_CPUS_PER_NODE"):
        inside({**SLURM, "SLURM_JOB_CPUS_PER_NODE": "4(x999999999999)"})
    with pytest.raises(SetupError, match="holds no id"):
        inside({}, _CONDOR_JOB_AD="")


def test_no_secret_is_in_the_summary_or_the_repr(inside):
    secrets = dict.fromkeys(["SLURM_JWT", "PBS_JOBCOOKIE", "AWS_SECRET_ACCESS_KEY"], "hunter2")
    job = inside({**secrets, "OMP_NUM_THREADS": "2"}, _CONDOR_JOB_AD=JOB_AD)
    assert job.summary()["variables"] == {"OMP_NUM_THREADS": "2"}
    assert "hunter2" not in json.dumps(job.summary()) + repr(job)
