"""The progress bar in a notebook."""

import builtins
import sys

import pytest

from tests.functions.kit import pool_on


class ZMQInteractiveShell:
    """Rich knows a Jupyter kernel by the name of this class."""


@pytest.mark.on("direct")
async def test_notebook_without_ipywidgets_gets_a_bar_that_is_redrawn_in_place(cluster, monkeypatch, capsys):
    monkeypatch.setattr(builtins, "get_ipython", ZMQInteractiveShell, raising=False)
    monkeypatch.setitem(sys.modules, "ipywidgets", None)

    assert await pool_on(cluster).map(abs, [-1, -2], progress=True) == [1, 2]

    shown = capsys.readouterr().err
    _, first, *_, last = shown.split("\r")
    assert "0/2" in first
    assert all(part in last for part in ("abs", "━", "2/2"))
    assert shown.index("\n") == len(shown) - 1
