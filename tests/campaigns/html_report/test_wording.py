import pytest

from cerulean_async.campaigns.html_report import wording


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (wording.duration, None, "–"),
        (wording.duration, 0.042, "0.04 s"),
        (wording.duration, 59.7, "1 min"),
        (wording.duration, 3599.8, "1 h"),
        (wording.duration, 5400, "1 h 30 min"),
        (wording.duration, 200_000, "2 d 8 h"),
        (wording.hours, 90, "1 min 30 s"),
        (wording.hours, 3600 * 12_345, "12,345 h"),
        (wording.memory, 1000, "1,000 MB"),
        (wording.memory, 1536, "1.5 GB"),
        (wording.cpus, 1.001, "1 CPU"),
    ],
)
def test_figures(show, value, text):
    assert show(value) == text


def test_a_share_is_not_rounded_to_all_or_nothing():
    assert [wording.share(part, 1000) for part in (0, 1, 500, 999, 1000)] == ["0%", "<1%", "50%", ">99%", "100%"]
