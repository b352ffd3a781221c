import asyncio
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import pytest
import yaml

from cerulean_async import CeruleanError
from cerulean_async.campaigns import CampaignStateError
from cerulean_async.campaigns.html_report import render_report
from cerulean_async.campaigns.reports import describe_status
from cerulean_async.campaigns.state import paths, status
from cerulean_async.text import printable
from tests.campaigns.html_report.kit import ORDINARY_JOB, Page, job, writing
from tests.campaigns.kit import campaign, stage


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sweep.db"


def report(path, title="sweep.yaml"):
    page = Page(render_report(path, title))
    assert_self_contained(page)
    return page


def assert_self_contained(page):
    page.source.encode()
    assert not {"script", "link", "img", "image", "iframe", "object", "foreignobject"} & set(page.tags)
    assert page.tags.count("style") == 1
    assert not [name for name, _ in page.attributes if name.startswith(("on", "src", "xmlns"))]
    ids = page.values("id")
    assert len(ids) == len(set(ids))
    assert {*page.values("href"), *re.findall(r"url\((.*?)\)", page.source)} <= {f"#{each}" for each in ids}


def write_one_task(path, *jobs):
    with writing(path) as db:
        db.stage("only")
        db.task("only", {"seed": 1}, *jobs)


@pytest.mark.parametrize(
    ("needs", "explained"),
    [({"a": ["seed"]}, ["same values"]), ({"a": []}, ["whole stage"]), (None, ["follows in the file"]), ({}, [])],
)
def test_the_legend_explains_only_the_labels_in_the_graph(path, needs, explained):
    with writing(path) as db:
        db.stage("a")
        db.stage("b", needs)
    text = report(path).text
    assert [words for words in ("same values", "whole stage", "follows in the file") if words in text] == explained


def test_a_small_campaign(path):
    with writing(path) as db:
        db.stage("simulate")
        db.stage("analyse", {"simulate": ["damping"]})
        db.task("simulate", {"damping": 0.1}, job("TIMEOUT", wall_time=3600), job(at=4000, time_reserved=14_400))
        failure = job("FAILED", exit_code=3, cluster="beta", peak_memory=2000, stderr_file="/logs/2.1.stderr")
        db.task("simulate", {"damping": 0.5}, failure)
        db.task("analyse", {"damping": 0.5})
    page = report(path)
    for text in [
        describe_status(status.read_status(path)).replace("`", ""),
        "CPU time reserved 2.67 h",
        "CPU time used 55 min 34% CPU efficiency",
        "1 task exit code 3 simulate #2 damping=0.5 job 2 on beta · /logs/2.1.stderr",
        "timed out simulate 1 1 0 2 h",
        "resources: {cpus: 2, mem: 2560M, time: 1h15m}",
        "Slowest 1 h #1 damping=0.1 Largest 1.95 GB #2 damping=0.5",
        "analyse blocked",
    ]:
        assert text in page.text
    assert {"by damping", "simulate #1 (2)", "asked 1 h · 2 jobs, 1 ran out"} <= set(page.chart_texts)


def test_a_campaign_without_stages(path):
    with writing(path):
        pass
    assert "No stage has been planned yet" in report(path).text


def test_a_campaign_without_jobs(path):
    write_one_task(path)
    text = report(path).text
    assert "No job has been submitted yet" in text
    assert "resources:" not in text


def test_a_job_that_took_no_time(path):
    write_one_task(path, job(wait=0, wall_time=0, cpu_time=0, peak_memory=0))
    assert "resources: {cpus: 2, mem: 256M, time: 5m}" in report(path).text


def test_jobs_under_way_last_until_now_only_during_a_run(path):
    with writing(path) as db:
        db.stage("only")
        db.task("only", {"seed": 1}, job(None))
        db.task("only", {"seed": 2}, job(None, at=600, wait=None))
        db.db.execute("UPDATE campaign SET owner = 'someone'")
    page = report(path)
    assert "2 under way" in page.text
    assert "only #1: under way, 9 min" in page.chart_texts
    with paths.owner_lock(path):
        page = report(path)
    assert "Being run by someone" in page.text
    assert "only #1: under way, 9 min" not in page.chart_texts


def test_what_is_not_known_is_counted_and_not_guessed(path):
    with writing(path) as db:
        db.stage("old")
        db.task("old", {"seed": 1}, job(**dict.fromkeys(ORDINARY_JOB)))
        db.task("old", {"seed": 2}, job("LOST", wait=None, **dict.fromkeys(ORDINARY_JOB)))
        db.task("old", {"seed": 3}, job("CANCELLED", wait=None, **dict.fromkeys(ORDINARY_JOB)))
    text = report(path).text
    assert "CPU time used –" in text
    assert "Memory 2 not measured" in text
    assert "Not drawn: 1 job " in text
    assert "resources:" not in text


def test_tasks_that_have_left_count_for_the_cost_but_not_for_the_advice(path):
    with writing(path) as db:
        db.stage("only")
        db.task("only", {"seed": 1}, job())
        db.task("only", {"seed": 2}, job(wall_time=35_400), position=None)
        db.task("removed", {}, job(at=1e6, wall_time=0), position=None)
    page = report(path)
    assert "CPU time reserved 20 h" in page.text
    assert "time: 15m}" in page.text
    assert "//" in page.chart_texts


def test_a_stage_that_may_be_stale_is_not_called_done(path):
    with writing(path) as db:
        db.stage("first")
        db.stage("second", maybe_stale=1)
        db.task("first", {}, state="SKIPPED")
        db.task("second", {}, state="SKIPPED")
    page = report(path)
    assert "--rerun second" in page.text
    assert "verdict good" not in page.values("class")


@pytest.mark.parametrize(
    "text",
    [
        '"><script>alert(1)</script>',
        "</svg>&amp;]]><!--{{ 1 }}",
        r"_cost $\oops{$ text0",
        "数据 שלום 🙂",
        "a\x1b[1m\n\u202eb\uffff",
    ],
)
def test_users_text_stays_text(path, text):
    with writing(path) as db:
        db.stage(text)
        db.stage("next", {text: [text]})
        db.task(text, {text: text, "odd": "\ud800"}, job("FAILED", cluster=text, reason=text, stderr_file=text))
    page, shown = report(path, title=text), printable(text)
    assert f"{shown}={shown}" in page.text
    assert f"failed ({shown})" in page.text
    assert {shown, f"by {shown}", f"{shown} #1"} <= set(page.chart_texts)
    assert page.source.replace("\n", "").isprintable()


def test_thirty_stages_with_long_names(path):
    names = [f"{'long name ' * 30}{index}" for index in range(30)]
    with writing(path) as db:
        for name in names:
            db.stage(name)
            db.task(name, {}, job(**dict.fromkeys(ORDINARY_JOB)))
    page = report(path)
    assert set(names) <= set(page.chart_texts)
    assert len({text for text in page.chart_texts if "…" in text and "#" not in text}) == 30
    assert "other stages" in page.text


def test_many_jobs_and_reasons_make_a_small_page(path):
    with writing(path) as db:
        db.stage("many")
        for index in range(3000):
            ending = {"outcome": "FAILED", "exit_code": index // 10 % 30 + 1} if index % 10 == 0 else {}
            each = job(at=index, wall_time=index % 97, memory=1000 + index % 50, time_reserved=86_400, **ending)
            db.task("many", {"seed": index, "text": "x" * 2000}, each)
    page = report(path)
    assert len(page.source) < 200_000
    assert {"Jobs running", "Jobs queued", "Jobs that failed"} <= set(page.chart_texts)
    assert any(text.startswith("other limits") for text in page.chart_texts)
    assert "Not shown: 50 tasks with 5 other reasons" in page.text


def test_the_callers_style_neither_shows_nor_changes(path):
    def charts(_=None):
        return re.findall(r"<svg.*?</svg>", render_report(path, ""), re.DOTALL)

    write_one_task(path, job())
    expected = charts()
    style = {"text.usetex": True, "font.family": ["No such font"], "axes.grid": True, "figure.autolayout": True}
    with matplotlib.rc_context(style):
        before = matplotlib.rcParams.copy()
        with ThreadPoolExecutor(2) as threads:
            assert list(threads.map(charts, range(2))) == [expected, expected]
        assert dict.items(matplotlib.rcParams) == dict.items(before)


def test_the_extra_is_imported_late_and_pyplot_never(path):
    write_one_task(path, job())
    code = """if True:
        import pathlib, sys
        from cerulean_async.campaigns.html_report import render_report
        assert not {"matplotlib", "jinja2", "numpy"} & set(sys.modules)
        render_report(pathlib.Path(sys.argv[1]), "")
        assert "matplotlib.pyplot" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code, path], check=True)


@pytest.mark.parametrize("module", ["matplotlib", "jinja2"])
def test_a_missing_extra_is_named(path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(CeruleanError, match=rf"needs {module}.*cerulean-async\[report\]"):
        render_report(path, "")


def test_a_campaign_that_has_not_run(path):
    with pytest.raises(CampaignStateError, match="has not been run yet"):
        render_report(path, "")


async def test_the_advice_of_a_real_run_serves_the_next(tmp_path):
    stages = [stage(2, "exit {{i}}"), stage(2, "true", name="next", needs=[{"stage": "work", "by": ["i"]}])]
    await campaign(tmp_path, *stages).run()
    page = await asyncio.to_thread(report, tmp_path / "campaign.db")
    assert "exit code 1 work #2 i=1" in page.text
    assert {"by i", "work #1"} <= set(page.chart_texts)
    assert "Not drawn" not in page.text
    resources = yaml.safe_load(re.findall(r"resources: (\{.*?\})", page.text)[0])
    assert (await campaign(tmp_path, stage(1, "true", resources=resources)).run()).succeeded
