"""Campaigns on HTCondor without shared files."""

import pytest

from cerulean_async import InvalidInputError
from cerulean_async.campaigns import Cluster, Stage, TaskState
from tests.campaigns.kit import campaign, site, stage
from tests.files.trees import make_tree
from tests.kit.clusters import UNSHARED


@pytest.mark.on(UNSHARED, "direct+ssh")
async def test_one_campaign_gives_the_same_files_with_and_without_shared_ones(cluster, tmp_path):
    script = "import json, sys; i = json.load(sys.stdin)['i']; open(f'mid{i}', 'w').write(open(f'in/{i}').read() * 2)"
    make_tree(tmp_path, {"in/0": "a", "in/1": "b", "double.py": script})
    double = Stage(
        name="double",
        script="double.py",
        params={"i": [0, 1]},
        upload=["double.py", "in/{{i}}"],
        output_files="mid{{i}}",
    )
    finish = Stage(
        name="finish",
        command="mkdir -p out; { cat mid{{i}}; echo !; } >out/{{i}}; echo logged",
        params={"i": [0, 1, 2]},
        input_files="mid{{i}}",
        download="out/{{i}}",
    )
    settings = {"shared_file_system": False} if cluster.kind == "condor" else {}
    sweep = campaign(tmp_path, double, finish, clusters={"pool": site(cluster, settings=settings)})
    await sweep.run()

    *others, starved = await sweep.tasks()
    assert [task.state for task in others] == [TaskState.SUCCEEDED] * 4
    assert (starved.state, starved.job_id) == (TaskState.FAILED, None)
    assert "its input mid2 is missing on pool" in starved.reason
    assert [(tmp_path / f"out/{i}").read_text() for i in (0, 1)] == ["aa!\n", "bb!\n"]
    assert await cluster.read(others[-1].stdout_file) == "logged\n"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"requirements": ["numpy"]}, "requirements, on cluster pool: .*container_image"),
        ({"input_files": ["a/x", "b/x"]}, "input_files, on cluster pool: .*share the name"),
    ],
)
async def test_what_the_pool_cannot_do_is_refused_before_the_run(tmp_path, keys, words):
    pool = Cluster("condor+ssh://nowhere.invalid", settings={"shared_file_system": "false"})
    with pytest.raises(InvalidInputError, match=words):
        await campaign(tmp_path, stage(1, **keys), clusters={"pool": pool}).run()
