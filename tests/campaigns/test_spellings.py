"""The ways in which people write durations, headers and properties."""

import asyncio
import copy
import pickle
from datetime import timedelta

import attrs
import pytest

from cerulean_async import InvalidInputError
from cerulean_async.campaigns import Cluster, Properties, Resources, Stage
from tests.campaigns.kit import campaign, kinds, planned


@pytest.mark.parametrize(
    ("text", "seconds"), {"5m": 300, "1h30m": 5400, "1.1h": 3960, "2 Days": 172800, "90s": 90, "1.5s": 2}.items()
)
def test_a_time_limit_may_have_units_as_on_the_command_line(text, seconds):
    assert Resources(time=text).time == Cluster("slurm", max_time=text).max_time == timedelta(seconds=seconds)


def test_the_times_among_the_properties_are_seconds_or_have_units():
    properties = Properties(poll_interval="2m", canary_wait_time=timedelta(hours=1), download_wait_time="1e1")
    assert (properties.poll_interval, properties.canary_wait_time, properties.download_wait_time) == (120, 3600, 10)


@pytest.mark.parametrize(
    ("text", "cause"), {"5M": "minutes or months", "1.5": "needs a unit", "9" * 30 + "w": "as long as"}.items()
)
def test_a_time_limit_that_is_unclear_or_endless_is_refused(text, cause):
    with pytest.raises(InvalidInputError, match=f"^time: .*{cause}"):
        Resources(time=text)


def test_evolved_properties_override_only_what_was_given():
    shared = Properties(max_retries=1, account="lab", canary_count=2, poll_interval=5)
    evolved = attrs.evolve(Properties(canary_count=7), max_retries=3)
    for stage in (evolved, copy.deepcopy(evolved), pickle.loads(pickle.dumps(evolved))):
        assert shared | stage == Properties(max_retries=3, account="lab", canary_count=7, poll_interval=5)
    assert hash(evolved) == hash(Properties(max_retries=3, canary_count=7))
    with pytest.raises(TypeError, match="max_retry"):
        attrs.evolve(evolved, max_retry=1)


@pytest.fixture
def tasks(tmp_path):
    def tasks(table, command="run {{rate}}"):
        (tmp_path / "rows.csv").write_text(table)
        (path := tmp_path / "sweep.yaml").write_text(
            f"jobs: [{{name: a, command: '{command}', param_files: rows.csv}}]"
        )
        return planned(path)[0]

    return tasks


def test_a_placeholder_takes_the_one_column_that_fits_it(tasks):
    assert tasks("RATE,Seed\n1,2\n") == tasks("# rate,Seed\n1,2\n") == [{"rate": "1", "Seed": "2"}]
    assert tasks("Learning Rate\n1\n", "run {{learning_rate}}") == [{"learning_rate": "1"}]
    assert tasks("de\u0301bit\n1\n", "run {{d\u00e9bit}}") == [{"d\u00e9bit": "1"}]
    assert tasks("RATE,rate\n1,2\n") == [{"RATE": "1", "rate": "2"}]
    with pytest.raises(InvalidInputError, match="could mean the column 'RATE' or 'Rate'"):
        tasks("RATE,Rate\n1,2\n")
    with pytest.raises(InvalidInputError, match="repeats the header"):
        tasks("RATE\n1\nRATE\n2\n")


@pytest.mark.parametrize("command", ["run {{rate}}", "run"])
@pytest.mark.parametrize(
    "table",
    [
        "# Exported: 2024-01-02\n# By: me\nrate,seed\n1,2\n",
        "# Exported: Tuesday, 2 January\nrate,seed\n1,2\n",
        "# Exported: 2024-01-02\nrate\n1\n",
        '"# made by a, b; c"\nrate;seed\n1;2\n',
    ],
)
def test_comments_above_the_header_are_named_as_the_cause(tasks, table, command):
    with pytest.raises(InvalidInputError, match=r"starts with the comment .* remove the lines above the header"):
        tasks(table, command)


def test_a_title_that_a_spreadsheet_padded_is_named_as_the_cause(tasks):
    with pytest.raises(InvalidInputError, match="remove any title above the header, 'rate,seed'"):
        tasks("My sweep,\nrate,seed\n1,2\n")


def test_a_header_may_start_with_a_number_sign(tasks):
    assert tasks("#,rate\n1,2\n", "run") == [{"#": "1", "rate": "2"}]


def over_table(folder, table):
    (folder / "rows.csv").write_text(table)
    return campaign(folder, Stage(name="a", command="true {{rate}}", param_files="rows.csv"))


@pytest.mark.parametrize(
    ("table", "doubts"),
    {
        "rate,name\n1/s,\n0.1,a\n0.2,b\n": ["may hold units"],
        "name,rate\na,1\nb,2\nTotal,3\n": ["may hold totals"],
        "rate,seed\nauto,1\n0.1,2\n0.2,3\n": [],
        "rate\nlow\nmiddle\nhigh\n": [],
        "rate,pooling\n1,sum\n1,max\n2,sum\n": [],
    }.items(),
)
def test_a_row_of_units_or_totals_gets_a_warning_and_stays_a_task(tmp_path, table, doubts):
    sweep = over_table(tmp_path, table)
    (stage,) = asyncio.run(sweep.preview())
    assert stage.counts.total() == 3
    assert all(doubt in warning for doubt, warning in zip(doubts, stage.warnings, strict=True))


async def test_a_run_warns_of_a_row_of_units_before_it_submits(folder, scripted):
    events = [event async for event in over_table(folder, "rate\n-\n1\n2\n").events()]
    assert (events[0].kind, kinds(events)["succeeded"]) == ("warning", 3)
    assert "rows.csv: its first row (rate=-)" in events[0].message
