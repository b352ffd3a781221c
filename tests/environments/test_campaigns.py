"""A campaign's `requirements`."""

import pickle

import pytest

from cerulean_async import InvalidInputError, SetupError
from cerulean_async.campaigns import Properties, Stage
from tests.campaigns.kit import campaign, kinds, planned, site, stage
from tests.environments.kit import WHOLE, contents


@pytest.mark.on("slurm+ssh")
async def test_commands_and_scripts_run_in_the_environment(cluster, index, tmp_path):
    (tmp_path / "requirements.txt").write_text("tinyapp\n")
    (tmp_path / "pip.sh").write_text(index.setup)
    (tmp_path / "show.py").write_text("import tinylib; open('script', 'w').write(tinylib.VERSION)")
    stages = [
        stage(1, "tinyapp >command", upload=["pip.sh", "show.py"]),
        Stage(name="script", script="show.py", params={"i": [0]}, setup="test {{i}} = 0"),
        stage(1, "! command -v tinyapp", name="without", properties={"requirements": []}),
    ]
    clusters = {"alpha": site(cluster, setup="source ./pip.sh")}
    sweep = campaign(tmp_path, *stages, clusters=clusters, requirements="requirements.txt")
    seen = kinds([event async for event in sweep.events()])
    assert (seen["building"], seen["succeeded"]) == (1, 3)
    assert [await cluster.read("command"), await cluster.read("script")] == ["1.0\n", "1.0"]
    assert contents(cluster) == [WHOLE]

    # Other requirements make no task new, and nothing is built for tasks that are done.
    again = campaign(tmp_path, *stages, clusters=clusters, requirements=["tinyapp==9"])
    assert [event async for event in again.events()] == []


@pytest.mark.on("direct+ssh")
async def test_a_build_that_fails_stops_the_campaign_before_any_job(cluster, index, tmp_path):
    sweep = campaign(tmp_path, stage(1, setup=index.setup), clusters=site(cluster), requirements=["tinyapp==9"])
    with pytest.raises(SetupError, match=r"No matching distribution found for tinyapp==9"):
        await sweep.run()
    assert [task.attempts for task in await sweep.tasks()] == [0]


@pytest.mark.on("direct+ssh")
async def test_a_task_whose_environment_is_gone_does_not_run_in_another_python(cluster, index, tmp_path):
    setup = f"{index.setup}; rm -f {cluster.folder}/state/environments/*/env"
    clusters = site(cluster, setup=setup)
    sweep = campaign(tmp_path, stage(1, "python3 -c pass"), clusters=clusters, requirements=["tinylib"], max_retries=0)
    assert kinds([event async for event in sweep.events()])["failed"] == 1
    [log] = (cluster.folder / "state/campaign-logs").glob("*/*.stderr")
    assert "env/bin/python is missing" in log.read_text()


@pytest.mark.parametrize(
    ("properties", "problem"),
    [
        ("{requirements: numpy}", r"requirements: there is no file .*numpy; packages go in a list"),
        ("{requirements: 'https://me:s3cret@host/r.txt'}", r"requirements: a URL names no file here; packages"),
        ("{requirements: [numpy, 'scipy=1.2']}", r"requirements: item 2: `scipy=1.2`.*pip writes =="),
        ("{requirements: [-r bad.txt]}", r"bad.txt, line 2: `-e .`"),
        ("{requirements: {numpy: 1.2}}", r"requirements.*must be text"),
        ("{requirements: [numpy], conda_env: lab}", r"requirements: cannot be given together with conda_env"),
    ],
)
def test_mistakes_are_found_before_a_run(tmp_path, properties, problem):
    (tmp_path / "bad.txt").write_text("numpy\n-e .\n")
    (path := tmp_path / "sweep.yaml").write_text(
        f"properties: {properties}\njobs: [{{name: a, command: 'true', params: {{i: [1]}}}}]"
    )
    with pytest.raises(InvalidInputError, match=problem):
        planned(path)


def test_properties_without_requirements_pickle_as_they_did():
    assert b"requirements" not in pickle.dumps(Properties(max_retries=1))
    for properties in (Properties(max_retries=1), Properties(requirements=["numpy"])):
        assert pickle.loads(pickle.dumps(properties)) == properties
