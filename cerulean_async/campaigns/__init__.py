"""Campaigns: run a command once for each set of parameters, over several clusters, with stops and resumes."""

from cerulean_async.campaigns.campaign import Campaign
from cerulean_async.campaigns.errors import CampaignBusyError, CampaignStateError
from cerulean_async.campaigns.model import (
    Cluster,
    InputSize,
    Need,
    Properties,
    Resources,
    SpecialCase,
    Stage,
    Transfer,
)
from cerulean_async.campaigns.reports import Event, Status, Task, TaskState

__all__ = [
    "Campaign",
    "CampaignBusyError",
    "CampaignStateError",
    "Cluster",
    "Event",
    "InputSize",
    "Need",
    "Properties",
    "Resources",
    "SpecialCase",
    "Stage",
    "Status",
    "Task",
    "TaskState",
    "Transfer",
]
