import http.server
import json
import logging
import threading

import apprise
import pytest

from cerulean_async.campaigns import Properties, notifications
from tests.campaigns.kit import campaign, stage

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it.

SECRET = "s3cr3t-path"


@pytest.fixture
def inbox(monkeypatch):
    """A loopback server for Apprise's json:// service, whose address is in ${HOOK}."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.messages.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(server.answer)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.answer = [], 200
        monkeypatch.setenv("HOOK", f"127.0.0.1:{server.server_port}/{SECRET}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        (thread := threading.Thread(target=server.serve_forever, args=[0.01])).start()
        yield server
        server.shutdown()
        thread.join()


async def test_a_message_goes_out_at_each_stages_end_and_on_abort_and_no_secret_stays(folder, scripted, inbox, caplog):
    scripted.on_submit = lambda job: job.exit(1 if job.stage == "doomed" else 0)
    caplog.set_level(logging.DEBUG)
    doomed = stage(2, name="doomed", properties={"canary_count": 1})
    sweep = campaign(folder, stage(2), doomed, notify=["json://${HOOK}"])
    await sweep.run()
    (path, ended), (_, stopped) = inbox.messages
    assert (path, ended["message"]) == (f"/{SECRET}", "work: 2 succeeded")
    assert "canary #3 of doomed failed" in stopped["message"]
    assert SECRET not in caplog.text
    assert SECRET.encode() not in sweep.state_file.read_bytes()


async def test_a_failed_message_does_not_stop_the_work(folder, scripted, inbox):
    inbox.answer = 500
    sweep = campaign(folder, stage(1), stage(1, name="next"), notify=["json://${HOOK}", f"nonsense-{SECRET}"])
    warnings = {event.message async for event in sweep.events() if event.kind == "warning"}
    assert warnings == {
        "the message to notify[0] could not be delivered",
        "notify[1] is not an address that Apprise can use; no message goes there",
    }
    assert (await sweep.status()).succeeded


def test_slack_settings_become_an_apprise_address_and_stay_out_of_reprs():
    properties = Properties(slack={"channel": "#runs", "token": "xoxb-1234-1234-abc124"}, notify=[SECRET])
    service = apprise.Apprise.instantiate(notifications.addresses(properties)["slack"])
    assert (service.access_token, service.channels) == ("xoxb-1234-1234-abc124", ["#runs"])
    assert "xoxb" not in repr(properties)
    assert SECRET not in repr(properties)
