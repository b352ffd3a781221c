"""One login serves all threads and forwards, and its questions reach a plain function."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cerulean_async import JobDescription, LoginError, blocking
from cerulean_async.campaigns import TaskState
from tests.kit import testbed
from tests.kit.sshd import private_sshd

pytestmark = pytest.mark.daemon("sshd")


@pytest.mark.daemon("slurm")
def test_eight_threads_share_one_login_and_one_code(folder):
    questions, together = [], threading.Barrier(8)

    def prompt(question):
        questions.append(question)
        return sshd.next_code()

    def work(number):
        together.wait()
        source = blocking.RemotePath(scheduler.terminal, folder / f"input-{number}")
        source.write_text(f"thread {number}")
        job_id = scheduler.submit(JobDescription(command="cat", arguments=[str(source)]))
        return "".join(scheduler.follow(job_id)), scheduler.wait(job_id).exit_code

    with private_sshd(user=testbed.USER, one_time_code=True) as sshd:
        options = {"prefix": testbed.PREFIXES["slurm"], "state_directory": folder / "state", "prompt": prompt}
        scheduler = blocking.connect(f"slurm+ssh://{sshd.alias}", ssh_config=sshd.ssh_config, **options)
        with scheduler, ThreadPoolExecutor(8) as threads:
            assert list(threads.map(work, range(8))) == [(f"thread {number}", 0) for number in range(8)]
        assert (sshd.connections, sshd.logins, len(questions)) == (1, 1, 1)


def test_the_main_thread_answers_its_own_prompt_and_can_be_interrupted_there():
    threads = []

    def prompt(question):
        threads.append(threading.current_thread())
        if len(threads) == 1:
            raise KeyboardInterrupt
        return sshd.next_code()

    with (
        private_sshd(one_time_code=True) as sshd,
        blocking.connect(f"direct+ssh://{sshd.alias}", ssh_config=sshd.ssh_config, prompt=prompt) as scheduler,
    ):
        with pytest.raises(KeyboardInterrupt):
            scheduler.terminal.run("true")
        with pytest.raises(LoginError, match=r"the prompt failed.*KeyboardInterrupt"):
            scheduler.terminal.run("true")
        scheduler.close()
        assert scheduler.terminal.run("whoami").stdout == f"{sshd.user}\n"
    assert threads == [threading.main_thread()] * 2


def test_a_port_is_forwarded_for_the_length_of_a_with_block(folder):
    options = {"ssh_config": testbed.SSH_CONFIG, "state_directory": folder / "state"}
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        blocking.connect(f"direct+ssh://{testbed.SSH_HOST}", **options) as scheduler,
    ):
        with (
            scheduler.terminal.forward(server.getsockname()[1], host="127.0.0.1") as port,
            socket.create_connection(("127.0.0.1", port)) as client,
        ):
            client.sendall(b"!")
            while True:  # Entering may have tried the way with a connection of its own.
                with server.accept()[0] as accepted:
                    if accepted.recv(1) == b"!":
                        break
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


def test_a_campaign_from_a_file_takes_a_plain_prompt(folder):
    (folder / "campaign.yaml").write_text("jobs:\n  - name: only\n    command: 'true'\n    params: {n: [1]}\n")
    with private_sshd(one_time_code=True) as sshd:
        options = {"ssh_config": sshd.ssh_config, "prompt": lambda question: sshd.next_code()}
        campaign = blocking.Campaign.load(folder / "campaign.yaml", on=f"direct+ssh://{sshd.alias}", **options)
        campaign.run()
        assert ([task.state for task in campaign.tasks()], sshd.logins) == ([TaskState.SUCCEEDED], 1)
