"""What can go wrong with a campaign, besides bad input and the errors of its clusters."""

from cerulean_async.errors import CeruleanError


class CampaignBusyError(CeruleanError):
    """Another process is running this campaign. The message says which."""


class CampaignStateError(CeruleanError):
    """The campaign's database is missing, cannot be used, or does not fit its clusters."""
