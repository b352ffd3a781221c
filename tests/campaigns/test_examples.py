"""The examples, and those in the manual's pages on the file and the database."""

import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import attrs
import pytest

from cerulean_async.campaigns import Campaign, Cluster, Properties, Resources, Stage
from tests.campaigns.kit import campaign, here, query, stage
from tests.files.trees import make_tree, texts
from tests.kit import testbed
from tests.kit.alias import environment_with_aliases
from tests.kit.sshd import private_sshd

REPOSITORY = Path(__file__).parents[2]
FILE_PAGE = (REPOSITORY / "docs/campaign-file.md").read_text()
DATABASE_PAGE = (REPOSITORY / "docs/campaign-database.md").read_text()


def run_python(folder, *arguments, **variables):
    environment = {**os.environ, "HOME": str(folder), "PYTHONPATH": str(REPOSITORY), **variables}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


async def test_the_example_file_estimates_pi(folder):
    path = shutil.copy(REPOSITORY / "examples/campaign.yaml", folder)
    assert (await Campaign.load(path, on=here(folder, working_directory="far")).run()).succeeded
    assert float((folder / "pi/mean.txt").read_text()) == pytest.approx(3.14, abs=0.05)


def test_the_mlflow_example_skips_what_the_server_knows(folder):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            search = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}" if "params.seed = '2'" in search["filter"] else b'{"runs": [{}]}')

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        (thread := threading.Thread(target=server.serve_forever, args=[0.05])).start()
        try:
            variables = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
            output = run_python(folder, REPOSITORY / "examples/campaign_mlflow.py", **variables)
        finally:
            server.shutdown()
            thread.join()
    assert "train: 2 succeeded, 4 skipped" in output


@pytest.mark.daemon("sshd", "slurm")
def test_the_manuals_smallest_file_runs(folder, tmp_path):
    profile = "module() { :; }; cd"
    make_tree(folder, {".bashrc": profile, ".bash_profile": profile, "simulate": '#!/bin/sh\necho "$@"'})
    (folder / "simulate").chmod(0o755)
    (tmp_path / "sweep.yaml").write_text(re.search("```yaml\n(.*?)```", FILE_PAGE, re.DOTALL)[1])
    with private_sshd(user=testbed.USER, SetEnv=f"HOME={folder}") as sshd:
        environment = environment_with_aliases(tmp_path / "home", sshd)
        subprocess.run(["cerulean", "campaign", "run", "sweep.yaml"], cwd=tmp_path, env=environment, check=True)
    assert texts(tmp_path / "out") == {
        f"{rate}-{seed}.csv": f"--rate {rate} --seed {seed}\n" for rate in (0.1, 0.2) for seed in (1, 2, 3)
    }


async def test_the_manual_names_every_key_and_every_column(folder, scripted):
    await (sweep := campaign(folder, stage(1))).run()
    keys = [field.name for cls in (Cluster, Stage, Resources, Properties) for field in attrs.fields(cls)]
    keys.remove("_given")
    columns = query(
        sweep.state_file,
        "SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.name NOT LIKE 'sqlite%'",
    )
    assert [key for key in keys if f"`{key}`" not in FILE_PAGE] == []
    assert [name for (name,) in columns if f"`{name}`" not in DATABASE_PAGE] == []
