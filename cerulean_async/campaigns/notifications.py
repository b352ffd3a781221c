"""Send messages through Apprise. Their addresses are secrets, so no error, log or file may show one."""

import asyncio
import contextvars
import logging
import os
import re
from urllib.parse import quote

from cerulean_async.campaigns.model import Properties
from cerulean_async.errors import InvalidInputError

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_sending = contextvars.ContextVar("sending", default=False)


def addresses(properties: Properties) -> dict[str, str]:
    """Return the Apprise URLs by the key that gives each, with `${NAME}` replaced from the environment."""
    urls = {f"notify[{index}]": _expanded(url, f"notify[{index}]") for index, url in enumerate(properties.notify)}
    if properties.slack:
        token = _expanded(properties.slack["token"], "slack.token")
        channel = _expanded(properties.slack["channel"], "slack.channel")
        urls["slack"] = f"slack://{quote(token, safe='')}/{quote(channel, safe='')}"
    return urls


def _expanded(text: str, key: str) -> str:
    for name in _VARIABLE.findall(text):
        if not os.environ.get(name):
            raise InvalidInputError(key, f"needs the environment variable {name}, which is not set")
    return _VARIABLE.sub(lambda match: os.environ[match[1]], text)


async def check(properties: Properties) -> list[str]:
    """Return a warning for each address that cannot work. Nothing is sent."""
    return await asyncio.to_thread(_deliver, urls, None) if (urls := addresses(properties)) else []


async def send(properties: Properties, title: str, body: str) -> list[str]:
    """Return a warning for each message that did not arrive."""
    return await asyncio.to_thread(_deliver, urls, (title, body)) if (urls := addresses(properties)) else []


def _not_sending(_: logging.LogRecord) -> bool:
    return not _sending.get()


def _deliver(urls: dict[str, str], message: tuple[str, str] | None) -> list[str]:
    """Check each address, and send it the title and body in `message`, if any. Return the warnings. This blocks."""
    try:
        import apprise
    except ImportError:
        return ["no messages can be sent without Apprise; install cerulean-async[notify]"]
    # These libraries log the addresses that they use. Only this thread's copy of the context is silenced.
    _sending.set(True)
    for name in ("apprise", "urllib3.connectionpool", "urllib3.connection", "urllib3.util.retry"):
        logging.getLogger(name).addFilter(_not_sending)
    warnings = []
    for key, url in urls.items():
        service = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        if not service.add(url):
            warnings.append(f"{key} is not an address that Apprise can use; no message goes there")
        elif message and not service.notify(title=message[0], body=message[1], body_format=apprise.NotifyFormat.TEXT):
            warnings.append(f"the message to {key} could not be delivered")
    return warnings
