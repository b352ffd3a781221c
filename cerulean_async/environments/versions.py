"""Giving requirements the versions that are installed here, so that pickles mean the same on both sides."""

import contextlib
import hashlib
import json
import shlex
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

import attrs

from cerulean_async.environments.credentials import has_credentials, without_logins
from cerulean_async.environments.requirements import Package, Requirements
from cerulean_async.errors import InvalidInputError


@attrs.frozen
class Recipe:
    """All that decides what an environment holds, but for the cluster's Python."""

    requirements: Requirements
    pinned: tuple[str, ...]
    """The requirements that had no version, and have been given the one installed here."""
    preferred: Mapping[str, str]
    """The versions here of dependencies, and of requirements with a range. Each is dropped if it cannot be had."""
    digest: str

    @property
    def must_fetch_here(self) -> bool:
        """Whether the sources are on this machine, or take credentials, which never leave it."""
        return bool(self.requirements.local_sources) or has_credentials("".join(self.files({}).values()))

    def files(self, preferred: Mapping[str, str]) -> dict[str, str]:
        """The two files that pip reads, by name."""
        wanted = self.requirements
        constraints = [package.line for package in wanted.constraints] + [f"{n}=={v}" for n, v in preferred.items()]
        lines = [*(package.line for package in wanted.packages), *map(shlex.join, wanted.options)]
        return {"requirements.txt": _text(lines), "constraints.txt": _text(constraints)}

    def files_for_fetched(self) -> dict[str, str]:
        """The same for an install from fetched wheels, whose sources, versions and hashes are settled."""
        names = (Package(one.name, one.extras, marker=one.marker).line for one in self.requirements.packages)
        return {"requirements.txt": _text(names), "constraints.txt": ""}


def make_recipe(wanted: Requirements) -> Recipe:
    """It reads this machine's disk, so call it in a thread."""
    decided = {one.name for one in (*wanted.packages, *wanted.constraints) if one.versions or one.url or one.wheel}
    pins = {}
    for package in wanted.packages:
        if package.name not in decided and (found := _installed(package.name)):
            if _is_editable(found):
                raise InvalidInputError(
                    "requirements",
                    f"{package.name} is an editable install here, so no index has its code. List a wheel of it, or "
                    "give the version to install. A FunctionPool sends your own modules by itself",
                )
            if version := _public_version(found):
                pins[package.name] = f"=={version}"
    packages = [attrs.evolve(one, versions=pins.get(one.name, one.versions)) for one in wanted.packages]
    wanted = attrs.evolve(wanted, packages=tuple(packages))
    # With hashes, pip takes nothing that is not listed with its version.
    preferred = {} if any(package.hashes for package in packages) else _preferred_versions(wanted)
    content = [
        sorted({_identity(package) for package in packages}),
        sorted({_identity(package) for package in wanted.constraints}),
        [without_logins(shlex.join(option)) for option in wanted.options],
        preferred,
        _wheels_in_local_sources(wanted),
    ]
    digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()
    return Recipe(wanted, tuple(name + version for name, version in pins.items()), preferred, digest)


def _preferred_versions(wanted: Requirements) -> dict[str, str]:
    """The versions here of these packages and of all that they depend on, where the requirements leave a choice."""
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet
    from packaging.utils import canonicalize_name

    versions = {}
    seen = set()
    pending = [(package.name, extra) for package in wanted.packages for extra in ("", *package.extras)]
    while pending:
        name, extra = pending.pop()
        if (name, extra) in seen:
            continue
        seen.add((name, extra))
        found = _installed(name)
        if not found or _is_editable(found) or not (version := _public_version(found)):
            continue
        listed = [one for one in (*wanted.packages, *wanted.constraints) if one.name == name]
        if not all(SpecifierSet(one.versions).contains(found.version, prereleases=True) for one in listed):
            continue
        if not any(
            one.url or one.wheel or (one.versions.startswith("==") and "*" not in one.versions) for one in listed
        ):
            versions[name] = version
        for line in found.requires or ():
            with contextlib.suppress(ValueError):  # Old packages have metadata that today's rules refuse.
                needed = Requirement(line)
                if not needed.marker or needed.marker.evaluate({"extra": extra}):
                    pending += [(canonicalize_name(needed.name), one) for one in ("", *needed.extras)]
    return dict(sorted(versions.items()))


def _installed(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None)


def _is_editable(found: metadata.Distribution) -> bool:
    return bool(json.loads(found.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable"))


def _public_version(found: metadata.Distribution) -> str | None:
    """The version without a label such as `+cpu`, which names a build for this machine."""
    from packaging.version import InvalidVersion, Version

    try:
        return Version(found.version or "").public
    except InvalidVersion:
        return None


def _identity(package: Package) -> str:
    """A new password does not change it, but a wheel that has been rebuilt does."""
    return f"{package.line} {_checksum(package.wheel)}" if package.wheel else without_logins(package.line)


def _wheels_in_local_sources(wanted: Requirements) -> list[str]:
    """The checksums of the listed packages' wheels in folders here, which are often rebuilt with the same version."""
    from packaging.utils import canonicalize_name

    names = {package.name for package in wanted.packages}
    wheels = [wheel for source in wanted.local_sources for wheel in source.glob("*.whl")]
    return sorted(_checksum(wheel) for wheel in wheels if canonicalize_name(wheel.name.partition("-")[0]) in names)


def _checksum(wheel: Path) -> str:
    try:
        with wheel.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InvalidInputError("requirements", f"{wheel} cannot be read: {error.strerror}") from None


def _text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
