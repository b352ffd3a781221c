"""The loggers of the package."""

import logging

log = logging.getLogger("cerulean_async")
campaign_log = log.getChild("campaigns")
