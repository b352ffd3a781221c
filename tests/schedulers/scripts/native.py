"""Submitting a script by a scheduler's own command, and reading back what became of it, without the package's help.

The folder and the input file that the scheduler lists are not compared, as they are those of job.sh, by which a lost
submit is found. `report` notes the ones that the script gets. For the same reason, Grid Engine's name has a tag.
"""

import re
import shlex
from xml.etree import ElementTree

import attrs

from tests.kit.waiting import is_empty, until


@attrs.frozen
class Task:
    """A job, or one task of an array, as its scheduler reports it."""

    job_id: str
    number: int
    """The number that the task knows as its job's."""
    exit_code: int
    reruns: bool
    resources: dict


class Slurm:
    VARIABLES = r"(SLURM|SBATCH|SRUN|PBS).*|ENVIRONMENT|HOSTNAME|TMPDIR|CUDA_VISIBLE_DEVICES"
    # A process id, and which of a node's GPUs happened to be free.
    VARYING = ("SLURM_TASK_PID", "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES")
    FIELDS = (
        *("JobName", "Account", "Partition", "Nice", "TimeLimit", "TimeMin", "ArrayTaskThrottle", "Features"),
        *("NumNodes", "NumCPUs", "NumTasks", "CPUs/Task", "NtasksPerN:B:S:C", "MinCPUsNode", "OverSubscribe"),
        *("TRES", "AllocTRES", "MinMemoryCPU", "MinMemoryNode", "TresPerNode", "MailUser", "MailType"),
        *("StdOut", "StdErr"),
    )

    @staticmethod
    def command(name, arguments):
        return ["sbatch", name, *arguments]

    @classmethod
    async def tasks(cls, cluster, number, reports):
        await until(lambda: cluster.shell("squeue -h -j", number), is_empty)
        tasks = {}
        for job in re.split(r"\n(?=JobId=)", await cluster.shell("scontrol -o show job", number)):
            fields = dict(re.findall(r"(\S+?)=(.*?)(?= +[A-Z][\w/:]*=|\s*$)", job, re.DOTALL))
            # Slurm gives a job with no limit one of a year, if it was the backfill scheduler that started it.
            fields["TimeLimit"] = fields["TimeLimit"].replace("365-00:00:00", "UNLIMITED")
            index = int(fields["ArrayTaskId"]) if "ArrayTaskId" in fields else None
            code, signal = map(int, fields["ExitCode"].split(":"))
            tasks[index] = Task(
                job_id=str(number) if index is None else f"{number}_{index}",
                number=int(fields["JobId"]),
                exit_code=128 + signal if signal else code,
                reruns=fields["Requeue"] == "1",
                resources={name: fields.get(name) for name in cls.FIELDS},
            )
        return tasks


class GridEngine:
    VARIABLES = (
        r"(SGE|JOB)_.*|N(SLOTS|HOSTS|QUEUES)|PE|PE_HOSTFILE|QUEUE|REQUEST|REQNAME|RESTARTED|ARC|ENVIRONMENT|HOSTNAME"
        r"|TMP|TMPDIR|SHELL"
    )
    # The path of the script's copy, which like $0 lies in the spool or in the record.
    VARYING = ("JOB_SCRIPT",)
    FIELDS = (
        *("job_name", "account", "priority", "hard resource_list", "soft resource_list", "hard_queue_list", "notify"),
        *("parallel environment", "job-array tasks", "maximum concurrency", "mail_options", "mail_list"),
    )

    @staticmethod
    def command(name, arguments):
        return ["qsub", name, *arguments]

    @classmethod
    async def tasks(cls, cluster, number, reports):
        await until(lambda: cluster.shell(f"qstat | awk '$1 == {number}'"), is_empty)
        accounts = await until(
            lambda: cluster.shell(f"qacct -j {number} || true"),
            lambda text: text.count("\ntaskid") >= max(1, len(list(reports.glob("*.request")))),
        )
        tasks = {}
        for task, code in re.findall(r"^taskid +(\w+).*?^exit_status +(\d+)", accounts, re.MULTILINE | re.DOTALL):
            request = reports / f"{task}.request"
            fields = dict(re.findall(r"^(.+?): +(.*)", request.read_text() if request.exists() else "", re.MULTILINE))
            fields["job_name"] = re.sub(r"\.[0-9a-f]{20}$", "", fields.get("job_name", ""))
            index = int(task) if task.isdigit() else None
            tasks[index] = Task(
                job_id=str(number) if index is None else f"{number}.{index}",
                number=number,
                exit_code=int(code),
                reruns=fields.get("restart") == "y",
                resources={name: fields.get(name) for name in cls.FIELDS},
            )
        return tasks


class Torque:
    VARIABLES = r"PBS_.*|ENVIRONMENT|SHELL"
    # A secret that is drawn for each job.
    VARYING = ("PBS_JOBCOOKIE",)
    FIELDS = (
        *("Job_Name", "queue", "Account_Name", "Mail_Points", "Mail_Users"),
        *("Output_Path", "Error_Path", "Join_Path"),
    )

    @staticmethod
    def command(name, arguments):
        return ["qsub", *(["-F", shlex.join(arguments)] if arguments else []), name]

    @classmethod
    async def tasks(cls, cluster, number, reports):
        async def listed():
            jobs = ElementTree.fromstring(await cluster.shell("qstat -x -t"))
            return [job for job in jobs if job_number(job.findtext("Job_Id")) == number]

        tasks = {}
        for job in await until(listed, lambda jobs: {job.findtext("job_state") for job in jobs} == {"C"}):
            index = job.findtext("job_array_id")
            tasks[index and int(index)] = Task(
                job_id=job.findtext("Job_Id"),
                number=number,
                exit_code=int(job.findtext("exit_status")),
                reruns=job.findtext("Rerunable") == "True",
                resources={name: re.sub("[{}]", "", job.findtext(name, "")) for name in cls.FIELDS}
                | {resource.tag: resource.text for resource in job.iterfind("Resource_List/*")},
            )
        return tasks


class Pbs:
    VARIABLES = r"PBS_.*|ENVIRONMENT|SHELL|NCPUS|OMP_NUM_THREADS|TMPDIR"
    VARYING = Torque.VARYING
    FIELDS = r"Job_Name|queue|Account_Name|Mail_\w+|Output_Path|Error_Path|Join_Path|Resource_List\..*"

    @staticmethod
    def command(name, arguments):
        assert not arguments  # qsub passes none to a script.
        return ["qsub", "-f", name]

    @classmethod
    async def tasks(cls, cluster, number, reports):
        async def listed():
            jobs = (await cluster.shell(f"qstat -f -w -x -t {number} '{number}[]'; true")).split("\n\n")[:-1]
            return {job.split()[2]: dict(re.findall(r"^    (\S+) = (.*)", job, re.MULTILINE)) for job in jobs}

        jobs = await until(listed, lambda jobs: {job["job_state"] for job in jobs.values()} == {"F"})
        tasks = {}
        for job_id, job in jobs.items():
            if "[]" in job_id:
                continue
            index = re.search(r"\[(\d+)\]", job_id)
            unused = {"oe": "Error_Path", "eo": "Output_Path"}.get(job["Join_Path"])
            tasks[index and int(index[1])] = Task(
                job_id=job_id,
                number=number,
                exit_code=int(job["Exit_status"]),
                reruns=job["Rerunable"] == "True",
                resources={name: job[name] for name in job if re.fullmatch(cls.FIELDS, name) and name != unused},
            )
        return tasks


NATIVE = {"slurm": Slurm, "gridengine": GridEngine, "torque": Torque, "pbs": Pbs}


def job_number(text):
    """The first number in an id, or in what a submit command prints."""
    return int(re.search(r"\d+", text)[0])
