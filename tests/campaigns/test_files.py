"""Campaign files and parameter files, right and wrong."""

import hashlib
import json
import textwrap
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cerulean_async import InvalidInputError
from cerulean_async.campaigns import Campaign, Properties, Resources, Stage
from cerulean_async.campaigns.campaign import plan_stages
from cerulean_async.campaigns.plan.tasks import expand_campaign
from cerulean_async.campaigns.values import encode, encode_plain_and_sorted
from tests.campaigns.kit import planned


@pytest.fixture
def write(tmp_path):
    def write(text, name="sweep.yaml"):
        (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    return write


def with_stage(keys, command="'true'", top=""):
    return f"{top}\njobs:\n  - {{name: a, command: {command}, {keys}}}\n"


def test_a_grid_gives_the_product_with_the_last_key_fastest(write):
    (tasks,) = planned(write(with_stage("params: {x: [1, 2], y: [a, [b, c]]}")))
    assert tasks == [{"x": 1, "y": "a"}, {"x": 1, "y": ["b", "c"]}, {"x": 2, "y": "a"}, {"x": 2, "y": ["b", "c"]}]


def test_yaml_changes_no_value_into_another(write):
    values = "[no, on, 007, 1:30:00, 2024-01-02, 0x10, 1_000, 3.10, 3.1, 1e-3, .5, -4, true, null, '5', .nan]"
    (tasks,) = planned(write(with_stage(f"params: {{no: {values}}}")))
    assert encode([task["no"] for task in tasks]) == (
        '["no","on","007","1:30:00","2024-01-02","0x10","1_000",3.10,3.1,1e-3,0.5,-4,true,null,"5",".nan"]'
    )


@pytest.mark.parametrize(
    ("time", "seconds"),
    [
        ("90", 5400),
        ("'90'", 5400),
        ("1:30", 90),
        ("1:30:00", 5400),
        ("02:00:00", 7200),
        ("1-2", 93600),
        ("1-0:30", 88200),
        ("'0-00:00:05'", 5),
        ("010", 600),
    ],
)
def test_time_is_read_as_slurm_reads_it(write, time, seconds):
    path = write(f"jobs:\n- name: a\n  command: x\n  params: {{i: [1]}}\n  resources:\n    time: {time}\n")
    assert Campaign.load(path).stages[0].resources.time == timedelta(seconds=seconds)


def test_memory_is_megabytes_or_has_a_unit():
    assert [Resources(mem=mem).mem for mem in (8000, "8000", "1.5G", 0)] == [8000, 8000, 1536, None]


def test_a_stage_overrides_only_the_properties_that_it_gives():
    merged = Properties(max_retries=1, account="a", canary_count=2) | Properties(max_retries=3, account=None)
    assert (merged.max_retries, merged.account, merged.canary_count) == (3, None, 2)


def test_anchors_and_merges_work(write):
    path = write("""
        x-small: &small {cpus: 2, mem: 100}
        jobs:
          - {name: a, command: x, params: {i: [1]}, resources: {<<: *small, mem: 200}}
        """)
    assert Campaign.load(path).stages[0].resources == Resources(cpus=2, mem=200)


def test_every_key_of_slurm_pipeline_is_read(write):
    write("- {city: Graz}\n- {city: Linz}", "first.yml")
    write('[{"city": "Lyon"}, {"city": "Metz"}]', "second.json")
    write("city\nBern\nChur\n", "third.csv")
    write("city: [Rome, Pisa]", "grid.yml")
    path = write("""
        jobs:
          - name: features
            script: /projects/features.py
            param_files: [first.yml, second.json, third.csv]
            param_generator_file: null
            n: 1
            log_dir: /projects/logs/
            resources: {cpus: 2, mem: 0, time: "02:00:00", partition: io}
            special_cases:
              - name: large
                files: {path: "/data/{{city}}/*.csv", size_min: 100, size_max: 20000}
                resources: {cpus: 8, mem: 64000, time: 1-00:00:00, partition: standard}
              - name: has no files, so never applies
            properties: {log_level: WARN, account: null}
          - name: train
            script: train.py
            param_files: []
            param_generator_file: grid.yml
            n: null
            log_dir: logs
            resources: {cpus: 1}
        properties:
          conda_env: /home/me/.conda/envs/geo
          account: geo
          log_level: INFO
          keep_work_dir: yes
          exp_backoff_factor: 2
          max_retries: 0
          poll_interval: 10
          failure_threshold: 1
          failure_threshold_activation: 5
          canary_count: 1
          canary_selector: random
          canary_wait_time: null
          slack: {channel: "#runs", token: ""}
        """)
    assert [[task["city"] for task in tasks] for tasks in planned(path)] == [["Graz", "Lyon", "Bern"], ["Rome", "Pisa"]]
    properties = Campaign.load(path).properties
    assert (properties.keep_work_dir, properties.slack) == (True, None)


ONE = "params: {seed: [1]}"


def then_stage(keys, first=ONE):
    """A file whose second stage, `b`, has these keys."""
    return f"{with_stage(first)}  - {{name: b, command: x, {keys}}}\n"


ALIASES = "x-0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"x-{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 10)}]\n" for i in range(1, 12)
)
HUNDRED = str(list(range(100)))


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        (with_stage(f"{ONE}, resorces: {{}}"), "jobs[0].resorces", "did you mean 'resources'?"),
        (with_stage(f"{ONE}, resources: {{cpu: 1}}"), "jobs[0].resources.cpu", "did you mean 'cpus'?"),
        (with_stage(f"{ONE}, resources: {{cpus: 1, cpus: 2}}"), "line 3: jobs[0].resources.cpus", "given twice"),
        (with_stage(f"{ONE}, resources: {{cpus: 0}}"), "jobs[0].resources.cpus", "at least 1"),
        (with_stage(f"{ONE}, resources: {{cpus: true}}"), "jobs[0].resources.cpus", "must be a number"),
        (with_stage(f"{ONE}, resources: {{mem: lots}}"), "jobs[0].resources.mem", "as a size"),
        (with_stage(f"{ONE}, resources: {{time: soon}}"), "jobs[0].resources.time", "1h30m"),
        (with_stage(f"{ONE}, resources: {{time: 0}}"), "jobs[0].resources.time", "at least a second"),
        (with_stage(f"{ONE}, resources: {{partition: a b}}"), "jobs[0]: partition", "not a queue's name"),
        (with_stage(ONE, "'x {{sede}}'"), "jobs[0].command", "did you mean 'seed'?"),
        (with_stage(f"{ONE}, download: ['{{{{x}}}}']"), "jobs[0].download[0]", "{{x}} is not a parameter"),
        (with_stage("params: [{a: 1}, {b: 2}]", "'x {{a}}'"), "jobs[0].command", "not a parameter of task 2"),
        (with_stage("params: {seed: 1}"), "jobs[0].params.seed", "must be a list"),
        (with_stage("params: {seed: []}"), "jobs[0].params.seed", "has no values"),
        (with_stage('params: {seed: ["a\\0"]}'), "jobs[0].params.seed", "NUL"),
        (with_stage("n: 1", "'x {{seed}}'"), "jobs[0].command", "{{seed}} is not a parameter"),
        (with_stage(f"{ONE}, param_files: [a.csv]"), "jobs[0].param_files", "together with params"),
        (with_stage("param_files: [a.csv]"), "jobs[0].param_files[0]", "a.csv: cannot be read"),
        (with_stage("param_files: [a.xlsx]"), "jobs[0].param_files[0]", "must be saved as"),
        (with_stage(f"{ONE}, script: a.py"), "jobs[0].script", "together with command"),
        (with_stage(f"{ONE}, upload: [gone]"), "jobs[0].upload[0]", "there is no"),
        (with_stage("params: {i: [../x]}, download: 'out/{{i}}'"), "jobs[0].download[0]", "out of its folder"),
        (with_stage("params: {i: [/etc/x]}, download: '{{i}}'"), "jobs[0].download[0]", "out of its folder"),
        (with_stage("params: {i: [1, 2]}, download: {source: '{{i}}', target: x}"), "download[0]", "both be saved"),
        (with_stage(f"{ONE}, clusters: [alfa]", top="clusters: {alpha: direct}"), "jobs[0].clusters", "'alpha'?"),
        (with_stage("needs: [a]"), "jobs[0].needs[0]", "makes a cycle: a needs a"),
        (then_stage("needs: [a]", first="needs: [b]"), "jobs[0].needs[0]", "a needs b, b needs a"),
        (then_stage(ONE, first="needs: [b]"), "jobs[0].needs[0]", "a needs b, b has no needs and so follows a"),
        (then_stage("needs: [a, aa]"), "jobs[1].needs[1]", "no stage 'aa'; did you mean 'a'?"),
        (then_stage("needs: [a, {stage: a, by: seed}]"), "jobs[1].needs[1]", "a second time"),
        (then_stage("needs: [{by: seed}]"), "jobs[1].needs[0].stage", "is required"),
        (then_stage("needs: {stage: a, by: seed}"), "jobs[1].needs[0].by", "'seed' is not a parameter of task 1 of b"),
        (then_stage("params: {sed: [1]}, needs: {stage: a, by: sed}"), "jobs[1].needs[0].by", "of a; did you mean"),
        (then_stage("params: {seed: [1, 2]}, needs: {stage: a, by: seed}"), "needs[0].by", "no task of a has seed=2"),
        (with_stage(f"{ONE}, upload: [data/*.txt]"), "jobs[0].upload[0]", "a * is not expanded"),
        (with_stage("inputs: [gone]"), "jobs[0].inputs[0]", "there is no"),
        (with_stage(f"{ONE}, inputs: ['{{{{seed}}}}.csv']"), "jobs[0].inputs[0]", "/1.csv"),
        (then_stage("inputs: gone", first="download: other"), "jobs[1].inputs[0]", "no stage that this one waits"),
        (then_stage("needs: [], upload: out", first="download: out"), "jobs[1].upload[0]", "there is no"),
        (with_stage("inputs: [.]"), "jobs[0].inputs[0]", "holds the campaign's database"),
        (with_stage("inputs: sweep.yaml, download: sweep.yaml"), "jobs[0].inputs[0]", "which a downloads"),
        (then_stage("download: in/x", first="inputs: in"), "jobs[0].inputs[0]", "which b downloads"),
        (
            then_stage("needs: [], upload: {source: ., target: x}", first="upload: {source: sweep.yaml, target: x}"),
            "jobs[1].upload[0]",
            "while a may be using its own",
        ),
        (with_stage("params: {seed: {range: [3, 3]}}"), "jobs[0].params.seed.range", "is empty"),
        (with_stage("params: {seed: {range: [0, 1, 0.1]}}"), "jobs[0].params.seed.range[2]", "whole number"),
        (with_stage("params: {seed: {range: [0, 1, 0]}}"), "jobs[0].params.seed.range[2]", "cannot be 0"),
        (with_stage("params: {seed: {range: []}}"), "jobs[0].params.seed.range", "[start, stop]"),
        (with_stage("params: {seed: {range: [0, 9], step: 2}}"), "jobs[0].params.seed.step", "not a known key"),
        (with_stage(f"params: {{seed: {{range: [0, {10**30}]}}}}"), "jobs[0].params", "limit of 1,000,000"),
        (with_stage("upload: {source: ., exclude: ./x}"), "jobs[0].upload[0].exclude[0]", "would match nothing"),
        (with_stage("upload: {source: ./, delete: true}"), "jobs[0].upload[0].delete", "the working directory"),
        (with_stage("download: {source: x, exclude: y}"), "jobs[0].download[0].exclude", "only for uploads"),
        (with_stage("params: {i: [..]}, upload: 'in/{{i}}'"), "jobs[0].upload[0]", "out of its folder"),
        (with_stage("retry_on_exit_codes: [256]"), "jobs[0].retry_on_exit_codes", "up to 255"),
        (with_stage("extra_scheduler_options: {dirct: x}"), "jobs[0].extra_scheduler_options", "'direct'?"),
        (with_stage("requirements: numpy"), "jobs[0].requirements", "packages go in a list"),
        (with_stage(ONE, top="clusters: {a: {url: slrum}}"), "clusters.a.url", "slurm"),
        (with_stage(ONE, top="clusters: {a: {url: slurm, settings: {password: x}}}"), "a.settings.password", "is no"),
        (with_stage(ONE, top="clusters: {a: {url: slurm, settings: {grace_period: soon}}}"), "grace_period", "90s"),
        (with_stage(ONE, top="clusters: {a: {prefix: x}}"), "clusters.a.url", "is required"),
        (with_stage(ONE, top="clusters: {a: {url: condor, partition: x}}"), "partition, on cluster a", "no such"),
        (with_stage(ONE, top="properties: {failure_threshold: 25}"), "properties.failure_threshold", "from 0 to 1"),
        (with_stage(ONE, top="properties: {notify: ['${CERULEAN_UNSET}']}"), "notify[0]", "CERULEAN_UNSET"),
        (with_stage(ONE) + with_stage(ONE).replace("jobs:", ""), "jobs[1].name", "earlier stage"),
        (with_stage(ONE).replace("jobs", "job"), "job", "did you mean 'jobs'?"),
        (with_stage(ONE, top=ALIASES), "x-", "aliases expand past the limit"),
        (with_stage("params: &p {i: [*p]}"), "jobs[0].params.i[0]", "alias of nothing"),
        (with_stage(f"params: {{a: &h {HUNDRED}, b: *h, c: *h, d: *h}}"), "jobs[0].params", "limit of 1,000,000"),
        ("jobs:\n- name: a\n  command: {{tool}} x\n", "line 3", "in quotes"),
        ("jobs:\n\t- name: a\n", "line 2", "not tabs"),
        ("jobs: " + "[" * 100, "line 1", "nested"),
        ("jobs: !!python/name:os.getcwd x", "line 1: jobs", "has the tag"),
        ("jobs:\n- name: a\n  n:\xa01\n  command: x\n", "line", "no-break space"),
        (
            with_stage(f"params: &p {{a: &h {HUNDRED}, b: *h, c: *h}}") + "  - {name: b, command: x, params: *p}",
            "jobs[1].params",
            "limit of 1,000,000",
        ),
        ("```yaml\njobs: []\n```\n", "line 1", "belong to Markdown"),
        ("jobs: []", "jobs", "at least one stage"),
        ("", "sweep.yaml", "must be a mapping"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_wrong_file_is_refused_with_the_place_and_the_cause(write, text, place, cause):
    with pytest.raises(InvalidInputError) as caught:
        planned(path := write(text))
    assert str(caught.value).startswith(str(path))
    assert place in caught.value.field
    assert cause in str(caught.value)


def test_python_objects_are_checked_as_files_are(tmp_path):
    with pytest.raises(InvalidInputError, match=r"^resources\.cpus: must be a whole number"):
        Stage(name="a", command="x", params={"i": [1]}, resources={"cpus": 1.5})
    with pytest.raises(InvalidInputError, match=r"^stages\[0\]\.clusters: there is no cluster 'b'"):
        Campaign([Stage(name="a", command="x", params={"i": [1]}, clusters=["b"])], state_file=tmp_path / "db")


@pytest.mark.parametrize(
    "content",
    [
        b"city,code\nGraz,007\nL\xc3\xbcbeck,\n",
        b"\xef\xbb\xbfcity,code\r\nGraz,007\r\nL\xc3\xbcbeck,\r\n",
        b"city,code\rGraz,007\rL\xc3\xbcbeck,",
        b"city;code\nGraz;007\n;\n\nL\xc3\xbcbeck;\n",
        b"sep=;\r\ncity;code\nGraz;007\nL\xc3\xbcbeck;\n",
        b"city\tcode\nGraz\t007\nL\xc3\xbcbeck\t\n",
        b"\n,\n city , code \nGraz, 007\n  \nL\xc3\xbcbeck ,\n",
        b'"city","code",,\n"Graz","007",,\n"L\xc3\xbcbeck","",,\n',
    ],
)
def test_a_table_gives_the_same_tasks_however_it_was_saved(write, content):
    write(content, "rows.CSV")
    expected = [{"city": "Graz", "code": "007"}, {"city": "Lübeck", "code": ""}]
    assert planned(write(with_stage("param_files: rows.CSV"))) == [expected]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.csv", b"a,b\n1\n", "line 2: has 1 of the header's 2 columns"),
        ("p.csv", b"a,b\n1,2,3\n", "line 2: column 3 has a value but no name"),
        ("p.csv", b"a,a\n1,2\n", "'a' is given twice"),
        ("p.csv", b"a;b\n0,5;2\n", "decimal comma"),
        ("p.csv", b"My sweep\na;b\n1;2\n", "remove any title"),
        ("p.csv", b"a,b;c\n1,2;3\n", "commas and semicolons"),
        ("p.csv", b'a,b\n"1,2\n', "check its quotes"),
        ("p.csv", b"a\nL\xfcbeck\n", "line 2: is not UTF-8"),
        ("p.csv", "a\n1\n".encode("utf-16"), "save it as UTF-8"),
        ("p.csv", b"a,b\n", "has no tasks"),
        ("p.json", b'[{"a": 1, "a": 2}]', "'a' is given twice"),
        ("p.json", b'```json\n[{"a": 1}]\n```', "belong to Markdown"),
        ("p.json", b"\n", "p.json: is empty"),
        ("p.json", b'[{"a": NaN}]', "JSON cannot express"),
        ("p.json", b'{"a": [1]}', "belongs in param_generator_file"),
        ("p.yaml", b"- a: 1\n- 2\n", r"\[1\]: must be a mapping"),
    ],
)
def test_an_ambiguous_parameter_file_is_refused_with_the_cause(write, name, content, cause):
    write(content, name)
    with pytest.raises(InvalidInputError, match=cause):
        planned(write(with_stage(f"param_files: {name}")))


def test_a_repeated_set_of_parameters_is_one_task(write):
    assert planned(write(with_stage("params: [{a: 1, b: 2}, {b: 2, a: 1}, {a: '1', b: 2}]"))) == [
        [{"a": 1, "b": 2}, {"a": "1", "b": 2}]
    ]


@settings(max_examples=40)
@given(
    st.dictionaries(
        st.text('aé"😀'), st.none() | st.booleans() | st.integers() | st.text("a\\😀") | st.just({"b": 0.5, "a": []})
    )
)
def test_the_quick_encoding_agrees_with_the_plain_one(params):
    assert encode_plain_and_sorted(params) == (encode(params), encode(params, sort=True))
    assert json.loads(encode(params)) == params


def test_a_tasks_identity_is_fixed_by_the_databases_format(tmp_path):
    stage = Stage(name="a", command="x", params=[{"z": 0.5, "b": "é"}])
    (tasks,) = expand_campaign(plan_stages(Campaign([stage], state_file=tmp_path / "db"))).values()
    assert list(tasks) == [hashlib.sha256(b'["a","x",null]{"b":"\\u00e9","z":0.5}').digest()[:16]]


def test_a_stage_takes_what_a_job_description_takes():
    resources = Resources(cpus=np.int64(2), mem=np.int64(100))
    stage = Stage(name="a", command=Path("my tool"), setup=["A=1", "B=2"], params={"x": [1]}, resources=resources)
    assert (stage.command, stage.setup, resources) == ("'./my tool'", "A=1\nB=2", Resources(cpus=2, mem=100))


def test_numpys_values_are_parameters_like_any_other(tmp_path):
    stage = Stage(name="a", command="x", params={"b": np.array([True]), "i": np.arange(1), "f": np.array([0.5])})
    (tasks,) = expand_campaign(plan_stages(Campaign([stage], state_file=tmp_path / "db"))).values()
    assert list(tasks.values()) == ['{"b":true,"i":0,"f":0.5}']


def test_a_target_that_is_written_as_a_folder_is_refused():
    with pytest.raises(InvalidInputError, match=r"download\[0\].target: .* write 'results/\{\{x\}\}.txt'"):
        Stage(name="a", command="true", params={"x": [1]}, download=[{"source": "out/{{x}}.txt", "target": "results/"}])


def test_a_glob_among_the_downloads_is_refused_before_anything_runs(write):
    with pytest.raises(InvalidInputError, match=r"download\[0\]: takes no glob"):
        planned(write(with_stage("params: {i: [1]}, download: ['out/{{i}}/*.csv']")))
    assert planned(write(with_stage("params: {i*: ['*']}, download: ['out/{{i*}}.csv']")))


@pytest.mark.parametrize("path", ["out/{{x}}", "out/{{x}}/", "{{x}}"])
@pytest.mark.parametrize("value", ["", ".", "..", "a/.."])
def test_a_parameter_that_names_no_result_cannot_make_a_task_look_done(write, path, value):
    with pytest.raises(InvalidInputError, match=r"skip_if_exists: .* task 2"):
        planned(write(with_stage(f"params: {{x: [a, '{value}']}}, skip_if_exists: '{path}'")))


@pytest.mark.parametrize("path", ["out/{{x}}.csv", "out/{{x}}/done", "out/run{{x}}", "out/"])
def test_a_blank_parameter_may_be_part_of_a_results_name(write, path):
    assert planned(write(with_stage(f"params: {{x: ['']}}, skip_if_exists: '{path}'"))) == [[{"x": ""}]]


@pytest.mark.parametrize("gap", ["", "\N{NO-BREAK SPACE}"])
def test_a_colon_without_its_space_is_named_as_the_cause(write, gap):
    with pytest.raises(InvalidInputError, match=r"properties: .* an ordinary space after each colon"):
        planned(write(with_stage("params: {i: [1]}", top=f"properties:\n  max_retries:{gap}3")))


@pytest.mark.parametrize(
    ("bounds", "seeds"),
    [("[0, 3]", [0, 1, 2]), ("2", [0, 1]), ("[5, -5, -4]", [5, 1, -3]), (f"[{2**60}, {2**60 + 1}]", [2**60])],
)
def test_a_range_is_as_in_python_and_a_stage_without_parameters_has_one_task(write, bounds, seeds):
    path = write(then_stage("needs: a", first=f"params: {{seed: {{range: {bounds}}}}}"))
    assert planned(path) == [[{"seed": seed} for seed in seeds], [{}]]
