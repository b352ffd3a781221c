"""Running and cancelling a campaign, with all the I/O that this takes.

A `CampaignRun` makes a `StageRun` for each stage in turn, and that has a `ClusterRun` for each of its clusters.
"""
