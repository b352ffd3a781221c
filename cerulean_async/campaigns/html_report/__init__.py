"""A campaign's report, as one HTML page that needs no network.

`reading.py` reads the database into the classes of `data.py`. `advice.py`, `activity.py` and `graph_layout.py` work on
those without I/O. `charts/` draws, `sections.py` gathers the content and `page.py` fills the template. These three need
the extra `report`, and are imported late.
"""

import importlib.util
from pathlib import Path

from cerulean_async.campaigns.html_report import reading
from cerulean_async.errors import CeruleanError


def render_report(state_file: Path, title: str) -> str:
    """Return the page for the campaign whose database is `state_file`. This blocks."""
    if missing := [name for name in ("matplotlib", "jinja2") if not importlib.util.find_spec(name)]:
        raise CeruleanError(f"a report needs {' and '.join(missing)}; run: pip install 'cerulean-async[report]'")
    data = reading.read_campaign(state_file)
    from cerulean_async.campaigns.html_report import page

    return page.render(data, title)
