"""Tiny wheels, an index on loopback that serves them, and clients in processes of their own."""

import asyncio
import base64
import contextlib
import http.server
import json
import os
import shlex
import sys
import threading
import zipfile
from collections import Counter
from pathlib import Path


def metadata(name, version, requires=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires), "Provides-Extra: more", ""])


def make_wheel(folder, name, version="1.0", requires=(), tag="py3-none-any", note=""):
    """A wheel of one module, with `VERSION` and `NOTE`, and of a script of the same name that prints the first."""
    path, info = Path(folder, f"{name}-{version}-{tag}.whl"), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version!r}\nNOTE = {note!r}\ndef main(): print(VERSION)\n")
        wheel.writestr(f"{info}/METADATA", metadata(name, version, requires))
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


def pip_variables(index_url):
    """With these, pip asks that index and no other source."""
    return {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index_url, "PIP_FIND_LINKS": "", "PIP_EXTRA_INDEX_URL": ""}


def pip_setup(index_url):
    return "export " + " ".join(f"{name}={shlex.quote(value)}" for name, value in pip_variables(index_url).items())


class Index(http.server.ThreadingHTTPServer):
    """Serves the wheels in a folder. While `open` is cleared, downloads hang."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.setup = pip_setup(self.url)
        self.login = None
        """The `user:password` that it asks for."""
        self.status = None
        """The error with which it answers every request."""
        self.downloads = Counter()
        """How many have begun, by the name of the package."""
        self.open = threading.Event()
        self.open.set()

    def add(self, *arguments, **options):
        return make_wheel(self.folder, *arguments, **options)


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        index, name = self.server, self.path.strip("/").rpartition("/")[2]
        if index.status:
            self.answer(index.status)
        elif (
            index.login and self.headers["Authorization"] != f"Basic {base64.b64encode(index.login.encode()).decode()}"
        ):
            self.answer(401)
        elif name.endswith(".whl"):
            index.downloads[name.partition("-")[0]] += 1
            index.open.wait()
            self.answer(200, (index.folder / name).read_bytes(), "application/octet-stream")
        else:
            links = "".join(f'<a href="/{path.name}">{path.name}</a>' for path in index.folder.glob(f"{name}-*.whl"))
            self.answer(200 if links else 404, f"<!DOCTYPE html>{links}".encode())

    def do_HEAD(self):
        self.answer(self.server.status or 404)

    def answer(self, code, body=b"", kind="text/html"):
        with contextlib.suppress(ConnectionError):
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving_index(folder):
    """An `Index` with `tinyapp`, which needs `tinylib`."""
    folder.mkdir()
    with Index(folder) as index:
        index.add("tinyapp", requires=["tinylib"])
        index.add("tinylib")
        thread = threading.Thread(target=index.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield index
        finally:
            index.open.set()
            index.shutdown()
            thread.join()


async def versions(scheduler, python):
    """All that is installed for that interpreter, by name."""
    program = "import importlib.metadata as m, json; print(json.dumps({d.name: d.version for d in m.distributions()}))"
    return json.loads((await scheduler.terminal.run(python, ["-c", program])).stdout)


def contents(cluster):
    """For each environment's folder, the names in it, without the random part of a build's."""
    folders = Path(cluster.options["state_directory"], "environments").glob("*")
    return [sorted(path.name.partition("-")[0] for path in folder.iterdir()) for folder in folders]


WHOLE = ["build", "env"]

_CLIENT = """
import json, logging, sys
from cerulean_async import blocking
from cerulean_async.environments import folder

url, options, setup, patience = json.loads(sys.argv[1])
folder.PATIENCE, folder.TOUCH_INTERVAL = patience, 0.5
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("cerulean_async").setLevel(logging.INFO)
with blocking.connect(url, **options) as scheduler:
    print(blocking.python_environment(scheduler, ["tinyapp"], setup=setup))
"""


class Client:
    """A process that asks for `tinyapp`, and prints its log and then the interpreter's path."""

    def __init__(self, process):
        self.process = process
        self.lines = []

    async def reaches(self, *starts):
        """Read until a line starts with one of these."""
        while not (self.lines and self.lines[-1].startswith(starts)):
            line = await self.process.stdout.readline()
            assert line, self.lines
            self.lines.append(line.decode().strip())

    async def result(self):
        await self.reaches("/")
        assert await self.process.wait() == 0
        return self.lines[-1]

    @property
    def builds(self):
        return sum(line.startswith("Building") for line in self.lines)

    async def aclose(self):
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
        await self.process.communicate()


async def start_client(stack, cluster, setup, patience=30, url=None):
    """The `AsyncExitStack` kills it."""
    request = json.dumps([url or cluster.url, cluster.options, setup, patience], default=str)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-u", "-c", _CLIENT, request, cwd=Path(__file__).parents[2], stdout=asyncio.subprocess.PIPE
    )
    return await stack.enter_async_context(contextlib.aclosing(Client(process)))
