"""Running and cancelling a campaign, with all the I/O that this takes.

A `CampaignRun` has `StageTurns` start a `StageRun` for each stage, which has a `ClusterRun` for each cluster.
"""
