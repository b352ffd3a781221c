import numpy as np
import pytest

from cerulean_async.campaigns.html_report import activity
from cerulean_async.campaigns.html_report.charts.timeline import mean_counts
from cerulean_async.campaigns.html_report.data import Job


def job(outcome, submitted, started, ended, **fields):
    return Job(1, "s", "c", outcome=outcome, submitted_at=submitted, started_at=started, ended_at=ended, **fields)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        pytest.param(job("SUCCEEDED", 10, 20, 30), [(10, 20, 30)], id="ended"),
        pytest.param(job(None, 10, 20, None), [(10, 20, 99)], id="running"),
        pytest.param(job(None, 10, None, None), [(10, 99, 99)], id="queued"),
        pytest.param(job("CANCELLED", 10, None, 30), [(10, 30, 30)], id="cancelled in the queue"),
        pytest.param(job("SUCCEEDED", 25, 20, 30), [(20, 20, 30)], id="clocks differ"),
        pytest.param(job("SUCCEEDED", None, 20, 20, wall_time=0.5), [(20, 20, 20.5)], id="under a second"),
        pytest.param(job("SUCCEEDED", 10, None, 30), [], id="start not known"),
        pytest.param(job("LOST", 10, 20, None), [], id="end not known"),
        pytest.param(job(None, None, None, None), [], id="submit not answered"),
    ],
)
def test_spans(given, expected):
    assert [span[1:] for span in activity.spans([given], until=99)] == expected


def periods(*times):
    return activity.periods(activity.spans([job("SUCCEEDED", first, first, end) for first, end in times], 0))


def test_only_long_pauses_are_cut_out():
    assert periods() == []
    assert periods((1, 5), (300, 305)) == [(1, 305)]
    assert periods((1, 5000), (10, 20), (9000, 9500)) == [(1, 9500)]
    assert periods((1, 5000), (6000, 7000), (90_000, 91_000)) == [(1, 7000), (90_000, 91_000)]
    assert len(periods(*((day * 86_400, day * 86_400 + 5) for day in range(1, 9)))) == 4


def test_counts_are_means_over_time():
    intervals = [(-5, 25), (5, 10), (12, 13), (40, 50)]
    assert list(mean_counts(intervals, np.array([0.0, 10, 20, 30]))) == [1.5, 1.1, 0.5]
