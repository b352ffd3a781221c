import pytest

from cerulean_async import InvalidInputError, LocalTerminal, Scheduler


def test_base_class_cannot_be_made_and_names_its_subclasses():
    with pytest.raises(InvalidInputError, match=r"connect\(url\)") as raised:
        Scheduler(LocalTerminal())

    assert isinstance(raised.value, TypeError)
    for kind in ("Slurm", "Torque", "Condor", "GridEngine", "Direct"):
        assert f"{kind}Scheduler" in str(raised.value)
