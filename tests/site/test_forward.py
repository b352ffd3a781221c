"""Forwards to servers on other hosts, which this machine cannot reach by itself."""

import asyncio
import re
import subprocess

import pytest

from tests.kit import testbed
from tests.kit.relay import Relay
from tests.kit.site import CLIENTS
from tests.kit.tcp import ask, connected, is_refused, rest
from tests.kit.waiting import until

pytestmark = pytest.mark.parametrize("login1", ["home"], indirect=True)
both_terminals = pytest.mark.parametrize("transport", ["ssh", "openssh"])

WEB_SERVER = """
import http.server, os, socket, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(socket.gethostname().encode())

http.server.ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
"""


class Gateway:
    """The way to a login node, under the alias `inside`: through a relay, and then through login2 as a jump host.

    It has a key of its own, by which the servers' logs tell its logins from those of other tests.
    """

    def __init__(self, site, relay, folder):
        self.site, self.relay, self.key, self.ssh_config = site, relay, folder / "key", folder / "ssh_config"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key], check=True)
        self._fingerprint = subprocess.check_output(["ssh-keygen", "-lf", self.key], text=True).split()[1]
        self.lead_to("login1")

    def lead_to(self, host):
        self.ssh_config.write_text(
            f"Host inside\n    HostName {host}\n    ProxyJump jump\n"
            f"Host jump\n    HostName 127.0.0.1\n    Port {self.relay.port}\n"
            f"Host *\n    User {testbed.USER}\n    IdentityFile {self.key}\n    IdentitiesOnly yes\n"
            f"    UserKnownHostsFile {self.site.folder}/known_hosts\n    HostKeyAlias [127.0.0.1]:{self.site.port}\n"
        )

    def logins(self):
        accepted = rf"Accepted publickey .* {re.escape(self._fingerprint)}"
        logs = {host: (self.site.folder / f"share/log/sshd-{host}.log").read_text() for host in CLIENTS}
        return {host: len(found) for host, log in logs.items() if (found := re.findall(accepted, log))}


@pytest.fixture
async def gateway(site, tmp_path):
    with Relay(site.port + 3, ssh_config=site.ssh_config, host="login2") as relay:
        gateway = Gateway(site, relay, tmp_path)
        authorize = f"echo '{gateway.key.with_suffix('.pub').read_text()}' >>/etc/ssh/authorized_keys"
        await asyncio.gather(*(site.run(f"root@{host}", authorize) for host in CLIENTS))
        yield gateway


@pytest.fixture
def port(gateway):
    """A port for the site's hosts. It is below their ephemeral ports, and differs between tests that run together."""
    return gateway.relay.port % 10_000 + 10_000


def web_server(cluster, address, port, **fields):
    return cluster.job("exec python3 -c", WEB_SERVER, address, port, **fields)


async def page(port):
    return (await ask(port, b"GET / HTTP/1.0\r\n\r\n")).partition(b"\r\n\r\n")[2].decode()


@both_terminals
async def test_a_web_server_on_a_node_is_reached_through_a_jump_host_before_and_after_a_cut(
    login1, gateway, port, transport
):
    scheduler = login1.connect(f"slurm+{transport}://inside", ssh_config=gateway.ssh_config)
    job_id = await scheduler.submit(web_server(login1, "", port))
    assert gateway.logins() == {"login1": 1, "login2": 1}

    async with scheduler.forward(job_id, port) as local_port:
        (node,) = (await scheduler.get_info(job_id)).nodes
        assert await until(lambda: page(local_port)) == node
        async with connected(local_port) as (reader, _):
            assert await asyncio.gather(*(page(local_port) for _ in range(4))) == [node] * 4
            assert gateway.logins() == {"login1": 1, "login2": 1}
            gateway.relay.cut()
            assert await rest(reader) == b""

        assert await asyncio.gather(*(page(local_port) for _ in range(4))) == [node] * 4
        await scheduler.cancel(job_id)
        await until(lambda: is_refused(local_port))
    assert gateway.logins() == {"login1": 2, "login2": 2}


@pytest.mark.slow
async def test_the_port_follows_a_job_that_is_requeued_to_another_node(login1, gateway, port):
    scheduler = login1.connect("slurm+openssh://inside", ssh_config=gateway.ssh_config)
    job_id = await scheduler.submit(web_server(login1, "", port, rerunnable=True))

    async with scheduler.forward(job_id, port) as local_port:
        first = await until(lambda: page(local_port))
        await login1.shell("scontrol requeuehold", job_id)
        await until(lambda: login1.shell("squeue -h -t pending -j", job_id))
        await login1.shell(f"scontrol update JobId={job_id} ExcNodeList={first} && scontrol release {job_id}")
        assert {first, await until(lambda: page(local_port))} == {"node1", "node2"}


@both_terminals
async def test_a_direct_job_is_reached_at_either_address_and_not_mistaken_on_another_login_node(
    login1, gateway, port, transport
):
    scheduler = login1.connect(f"direct+{transport}://inside", ssh_config=gateway.ssh_config)
    other_host = login1.connect("direct+ssh://login2")
    on_loopback = await scheduler.submit(web_server(login1, "localhost", port + 10_000))
    on_network = await scheduler.submit(web_server(login1, "login1", port))
    decoy = await other_host.submit(web_server(login1, "localhost", port))
    try:
        async with (
            scheduler.forward(on_loopback, port + 10_000) as first,
            scheduler.forward(on_network, port) as second,
            other_host.forward(decoy, port) as third,
        ):
            assert [await until(lambda at=at: page(at)) for at in (first, second, third)] == ["login1"] * 2 + ["login2"]
            gateway.lead_to("login2")
            gateway.relay.cut()
            assert await until(lambda: page(second)) == "login1"
            assert (await scheduler.terminal.run("uname -n")).stdout == "login2\n"
    finally:
        own_host = login1.connect("direct+ssh://login1")
        await asyncio.gather(own_host.cancel(on_loopback), own_host.cancel(on_network), other_host.cancel(decoy))
