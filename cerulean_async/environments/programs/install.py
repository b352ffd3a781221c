"""What the cluster's Python runs on the login node: it describes itself, or installs packages in a new environment.

It arrives on standard input, followed by a call of `main`. It must run on Python 3.8, with the standard library alone.
"""

import glob
import hashlib
import importlib.util
import json
import os
import platform
import re
import sys
import sysconfig
from typing import Any, Dict, List, Optional, Tuple  # noqa: UP035

# ruff: noqa: UP006, UP045

ANSWER = "cerulean-answer:"
_CONTACT_TIMEOUT = 5
_NETWORK_FAILURE = re.compile(
    "after connection broken|Max retries exceeded|Could not fetch URL|Read timed out|Could not resolve host"
    "|Failed to connect|connection-error|Connection (refused|timed out)"
)


def main(request: str) -> None:
    arguments = json.loads(request)
    step = describe if arguments.pop("step") == "describe" else install
    answer = step(**arguments)
    print("\n" + ANSWER + json.dumps(answer))


def describe(root: str, digest: str) -> Dict[str, Any]:
    """The facts that decide which wheels fit, and the name and state of the environment for them."""
    try:
        libc = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (ValueError, OSError):
        libc = ""
    system = sysconfig.get_platform()
    # The environment links to this path, which may be a link that is later pointed at another Python.
    base = getattr(sys, "_base_executable", sys.executable)
    identity = json.dumps([digest, base, os.path.realpath(base), sys.version, system, libc])
    name = hashlib.sha256(identity.encode()).hexdigest()[:16]
    return {
        "name": name,
        # If NFS hides an environment that is new, the claim finds it.
        "ready": _is_ready(os.path.join(root, name)),
        "executable": sys.executable,
        "system": system,
        "libc": libc,
        "abi": sysconfig.get_config_var("SOABI") or "",
        "has_pip": find_pip() is not None,
        "markers": {
            "implementation_name": sys.implementation.name,
            "implementation_version": ".".join(map(str, sys.implementation.version[:3])),
            "os_name": os.name,
            "platform_machine": platform.machine(),
            "platform_python_implementation": platform.python_implementation(),
            "platform_release": platform.release(),
            "platform_system": platform.system(),
            "platform_version": platform.version(),
            "python_full_version": ".".join(map(str, sys.version_info[:3])),
            "python_version": ".".join(map(str, sys.version_info[:2])),
            "sys_platform": sys.platform,
        },
    }


def _is_ready(folder: str) -> bool:
    """Opening the folder makes NFS look again, so that one which another host has removed does not count."""
    try:
        os.close(os.open(folder, os.O_RDONLY))
    except OSError:
        return False
    return os.path.exists(os.path.join(folder, "env", "bin", "python"))


def find_pip() -> Optional[str]:
    """What another Python can run to be this one's pip, without seeing the packages beside it."""
    spec = importlib.util.find_spec("pip")
    runner = os.path.join(os.path.dirname(spec.origin), "__pip-runner__.py") if spec and spec.origin else ""
    if os.path.isfile(runner):  # pip has it from 22.3 on. It starts sooner than a wheel, which holds no compiled code.
        return runner
    wheel = bundled_pip()
    return wheel and os.path.join(wheel, "pip")


def bundled_pip() -> Optional[str]:
    """The wheel of pip from which `venv` would install it, unless that is too old for today's wheels."""
    folders = [os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")]
    folders += filter(None, [sysconfig.get_config_var("WHEEL_PKG_DIR")])
    wheels = [wheel for folder in folders for wheel in sorted(glob.glob(glob.escape(folder) + "/pip-*.whl"))]
    return next((wheel for wheel in wheels[::-1] if not re.match(r"pip-(\d|1\d|20)\.", os.path.basename(wheel))), None)


def install(build: str, files: Dict[str, str], options: List[str], fetched: bool) -> Dict[str, str]:
    """Make `build` an environment. The result is `installed`, `failed`, or `offline` if no index can be reached."""
    import shutil
    import venv

    os.nice(10)
    work = os.path.join(build, "work")
    os.chdir(work)
    for name, text in files.items():
        with open(name, "w", encoding="utf-8") as file:
            file.write(text)
    # pip would take a package that an earlier try has written in part for installed.
    for library in glob.glob(glob.escape(build) + "/lib*/*/site-packages"):
        shutil.rmtree(library, ignore_errors=True)
    venv.create(build, symlinks=True)
    # On PYTHONPATH, pip would find packages that the environment then lacks.
    os.environ.pop("PYTHONPATH", None)
    os.environ.update(TMPDIR=work, GIT_TERMINAL_PROMPT="0", PYTHONIOENCODING="utf-8")
    for name, value in (("MAKEFLAGS", "-j2"), ("MAX_JOBS", "2"), ("CMAKE_BUILD_PARALLEL_LEVEL", "2")):
        os.environ.setdefault(name, value)
    if not files["requirements.txt"]:
        return {"result": "installed", "output": ""}
    pip = [os.path.join(build, "bin", "python"), find_pip() or os.path.join(work, "pip.zip", "pip")]
    indexes: List[str] = []
    refusal = None
    if fetched:
        os.environ["PIP_CONFIG_FILE"] = os.devnull
        options = ["--isolated", "--no-index", "--find-links", "wheels", "--pre"]
    else:
        settings = _read_settings(_run([*pip, "config", "list"])[1])
        indexes, links = _sources(settings, files["requirements.txt"])
        if not indexes + links:
            return {"result": "offline", "output": "pip has no-index set"}
        silence, refusal = _try_to_reach(indexes + links, settings.get("proxy"))
        if silence:
            return {"result": "offline", "output": silence}
        if any(re.match("https?://[^/]+@", url) for url in indexes + links):
            # To build a package, pip starts another pip with these URLs on its command line, which all can see.
            options = [*options, "--only-binary", ":all:"]
    command = [*pip, "install", "-r", "requirements.txt", "-c", "constraints.txt", *options]
    command += ["--prefer-binary", "--retries", "2", "--timeout", "30", "--progress-bar", "off", "--no-input"]
    command += ["--no-cache-dir", "--no-compile", "--disable-pip-version-check", "--no-warn-script-location"]
    # These overrule a configuration that sends packages elsewhere.
    command += ["--no-user", "--target=", "--prefix", build, "--root", "/"]
    code, output = _run(command)
    if code == 0:
        return {"result": "installed", "output": ""}
    if code < 0:
        output += f"\npip was killed by signal {-code}, perhaps for a limit on the login node's memory or CPU time"
    if refusal:  # pip keeps quiet about it, and says that there is no such package.
        output += f"\n{refusal}"
    is_offline = not fetched and (not indexes or refusal or _NETWORK_FAILURE.search(output))
    return {"result": "offline" if is_offline else "failed", "output": output}


def _run(command: List[str]) -> Tuple[int, str]:
    import subprocess

    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.returncode, done.stdout[-100000:].decode("utf-8", "replace")


def _read_settings(listing: str) -> Dict[str, str]:
    """The settings for `pip install`, from what `pip config list` prints. Later sections overrule earlier ones."""
    settings = {}
    for section in ("global", "install", ":env:"):
        for name, value in re.findall("^" + section + r"\.([\w-]+)=.(.*).$", listing, re.MULTILINE):
            settings[name] = value.replace("\\n", " ")
    return settings


def _sources(settings: Dict[str, str], requirements: str) -> Tuple[List[str], List[str]]:
    """The indexes and the pages of links in which pip will look."""

    def listed(option: str) -> List[str]:
        in_file = re.findall("^--" + option + " '?([^'\n]+)", requirements, re.MULTILINE)
        return settings.get(option, "").split() + in_file

    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on") or "--no-index\n" in requirements:
        return [], listed("find-links")
    return ["https://pypi.org/simple/", *listed("index-url")][-1:] + listed("extra-index-url"), listed("find-links")


def _try_to_reach(urls: List[str], proxy: Optional[str]) -> Tuple[Optional[str], Optional[str]]:
    """Why one of the URLs gives no answer, and why one refuses. pip would try for minutes behind a silent firewall.

    An index that refuses is still worth a try, as some refuse only to list their packages.
    """
    import threading
    import time
    import urllib.error
    import urllib.request

    problems = {re.sub("://[^/]+@", "://", url): "no answer" for url in urls if re.match("https?://", url)}
    refusals = []
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else None)
    )

    def contact(url: str) -> None:
        problem = ""
        try:
            opener.open(urllib.request.Request(url, method="HEAD")).close()
        except urllib.error.HTTPError as error:
            # A proxy answers so for a host that it cannot reach, or may not.
            problem = str(error) if error.code in (407, 502, 503, 504) else ""
            if error.code in (403, 500):
                refusals.append(f"{url}: {error}")
        except Exception as error:
            # pip has certificates of its own, so that is for it to judge.
            problem = "" if "CERTIFICATE_VERIFY_FAILED" in str(error) else str(getattr(error, "reason", error))
        problems[url] = problem

    threads = [threading.Thread(target=contact, args=(url,), daemon=True) for url in problems]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + _CONTACT_TIMEOUT
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    silences = (f"{url}: {problem}" for url, problem in list(problems.items()) if problem)
    return next(silences, None), min(refusals, default=None)
