"""The two ends of a `copy`: a source that yields pieces, and a sink that stages them and renames them into place.

Each end is on this machine's disk (`disk_source`, `disk_sink`) or behind a terminal (`remote`).
`moving` joins the two.
"""
