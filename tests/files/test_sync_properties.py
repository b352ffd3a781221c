"""`exclude`, `gitignore` and `delete` on seeded random trees, beside a model of their own, git and rsync."""

import os
import random
import shutil
import subprocess
from fnmatch import fnmatchcase

import pytest

from cerulean_async import copy
from tests.files.trees import LONG_AGO, Route, litter

NAMES = ["a", "b", "ab", "a.log", "b.c", ".env", "x y", "[a]", "#a", "!a", "n\nl"]
GLOBS = ["a", "b", "ab", "*", "*.log", "a*", "?", "[ab]", "[!a]*", ".*", "x y", "*.c", "n*"]
ONLY_FOR_GIT = ["\\[a\\]", "\\#a", "\\!a", "#a", "a ", "x\\ y", "[[:alpha:]]", "[a-b].c", " a", "a\\"]


def random_tree(chance, depth=0):
    """A folder is a dict, a file is bytes, and a link is its text."""
    tree = {}
    for name in chance.sample(NAMES, chance.randint(0 if depth else 3, 5)):
        if (roll := chance.random()) < 0.45 and depth < 3:
            tree[name] = random_tree(chance, depth + 1)
        else:
            tree[name] = "../outside" if roll > 0.9 else b"x" * chance.randint(0, 2)
    return tree


def random_pattern(chance, globs=GLOBS):
    steps = chance.choices([*globs, "**", "**"], k=chance.choice([1, 1, 1, 2, 2, 3]))
    return chance.choice(["", "", "!"]) + chance.choice(["", "", "/"]) + "/".join(steps) + chance.choice(["", "", "/"])


def write(path, tree):
    if isinstance(tree, dict):
        path.mkdir()
        for name, child in tree.items():
            write(path / name, child)
    elif isinstance(tree, str):
        path.symlink_to(tree)
    else:
        path.write_bytes(tree)
    os.utime(path, (LONG_AGO, LONG_AGO), follow_symlinks=False)
    return path


def read(path):
    if path.is_symlink():
        return os.readlink(path)
    return {child.name: read(child) for child in path.iterdir()} if path.is_dir() else path.read_bytes()


def flat(tree, above=""):
    """All places, with a slash after each folder."""
    found = {}
    for name, child in tree.items():
        is_folder = isinstance(child, dict)
        found |= {f"{above}{name}/": None, **flat(child, f"{above}{name}/")} if is_folder else {above + name: child}
    return found


def steps_match(steps, names):
    if not steps or not names:
        return not steps and not names
    if steps[0] == "**":
        return len(steps) == 1 or any(steps_match(steps[1:], names[skip:]) for skip in range(len(names)))
    return fnmatchcase(names[0], steps[0]) and steps_match(steps[1:], names[1:])


def is_excluded(patterns, names, node):
    for pattern in reversed(patterns):
        body = pattern.removeprefix("!").removesuffix("/")
        steps = body.removeprefix("/").split("/") if "/" in body else ["**", body]
        if (isinstance(node, dict) or not pattern.endswith("/")) and steps_match(steps, names):
            return not pattern.startswith("!")
    return False


def only_excluded(patterns, names, node):
    """What is left of something that the source lacks, or `None`."""
    if is_excluded(patterns, names, node):
        return node
    children = node.items() if isinstance(node, dict) else ()
    left = {name: only_excluded(patterns, [*names, name], child) for name, child in children}
    return {name: child for name, child in left.items() if child is not None} or None


def model(source, target, patterns, delete, overwrite, names=()):
    """The target after the copy. It raises `OSError` where a folder and a file want the same place."""
    result = dict(target)
    for name in target.keys() - source.keys() if delete else ():
        result[name] = only_excluded(patterns, [*names, name], target[name])
    for name, new in source.items():
        place, old = [*names, name], target.get(name)
        if is_excluded(patterns, place, new):
            continue
        if old is not None and not (isinstance(new, dict) and isinstance(old, dict)):
            if not overwrite:
                continue
            if isinstance(new, dict) != isinstance(old, dict):
                if not delete or only_excluded(patterns, place, old) is not None:
                    raise OSError
                old = None
        result[name] = model(new, old or {}, patterns, delete, overwrite, place) if isinstance(new, dict) else new
    return {name: child for name, child in result.items() if child is not None}


@pytest.mark.parametrize("way", ["local", *Route.NAMES[:3]])
async def test_the_target_and_the_result_are_what_the_model_expects(way, terminal, folder):
    outside = write(folder / "outside", {"a": b"kept", "b": {"a": b"kept"}})
    route = (lambda *ends: ends) if way == "local" else Route(way, terminal, None)
    outcomes = set()
    for seed in range(120 if way == "local" else 20):
        chance = random.Random(f"{way} {seed}")
        new, old = random_tree(chance), random_tree(chance)
        patterns = [random_pattern(chance) for _ in range(chance.randint(1, 4))]
        delete, overwrite, skip = chance.random() < 0.8, chance.random() < 0.8, chance.random() < 0.5
        source, target = write(folder / f"source{seed}", new), write(folder / f"target{seed}", old)
        options = {"exclude": patterns, "delete": delete, "overwrite": overwrite, "skip_unchanged": skip}
        try:
            expected = model(new, old, patterns, delete, overwrite)
        except OSError:
            with pytest.raises((FileExistsError, IsADirectoryError)):
                await copy(*route(source, target), **options)
            assert read(target) == old, (seed, options)
            outcomes.add("refused")
            continue
        foreseen = await copy(*route(source, target), **options, dry_run=True)
        assert read(target) == old, (seed, options)
        result = await copy(*route(source, target), **options)
        assert (read(target), read(source), result) == (expected, new, foreseen), (seed, options)
        before, after = flat(old), flat(expected)
        assert set(result.removed) == before.keys() - after.keys(), (seed, options)
        changed = {name for name, content in after.items() if content != before.get(name)}
        assert set(result.sent) == changed if skip else set(result.sent) >= changed, (seed, options)
        outcomes |= {name for name in ("sent", "skipped", "removed") if getattr(result, name)}
    assert outcomes == {"sent", "skipped", "removed", "refused"}
    assert (read(outside), litter(folder)) == ({"a": b"kept", "b": {"a": b"kept"}}, [])


def add_ignore_files(chance, tree, odds=1.0):
    for child in tree.values():
        if isinstance(child, dict):
            add_ignore_files(chance, child, 0.4)
    if chance.random() < odds:
        lines = [random_pattern(chance, GLOBS + ONLY_FOR_GIT) for _ in range(chance.randint(1, 4))]
        tree[".gitignore"] = (
            chance.choice(["\n", "\r\n"]).join([*lines, ""]).encode(chance.choice(["utf-8", "utf-8-sig"]))
        )


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize("way", ["up", "down"])
async def test_gitignore_takes_the_files_that_git_would_add(way, terminal, folder):
    git = ["git", "-c", "core.excludesFile=", f"--git-dir={folder}/git", "--work-tree=."]
    subprocess.run(["git", "init", "-q", "--bare", "--template=", folder / "git"], check=True)
    for seed in range(int(os.environ.get("SEEDS", 60 if way == "up" else 15))):
        chance = random.Random(f"{way} {seed}")
        add_ignore_files(chance, tree := random_tree(chance))
        source = write(folder / str(seed), tree)
        listed = subprocess.check_output([*git, "ls-files", "-z", "--others", "--exclude-standard"], cwd=source)
        result = await copy(*Route(way, terminal, None)(source, folder / "target"), gitignore=True, dry_run=True)
        rules = {name: text for name, text in flat(tree).items() if name.endswith(".gitignore")}
        assert list(result.sent) == sorted(os.fsdecode(listed).split("\0")[:-1]), (seed, rules)


def without_conflicts(source, target):
    return {
        name: without_conflicts(source.get(name, {}), old) if isinstance(old, dict) else old
        for name, old in target.items()
        if isinstance(source.get(name, old), dict) == isinstance(old, dict)
    }


@pytest.mark.skipif(not shutil.which("rsync"), reason="rsync is not installed")
async def test_exclude_and_delete_leave_what_rsync_leaves(terminal, folder):
    for seed in range(15):
        chance = random.Random(seed)
        new = random_tree(chance)
        old = without_conflicts(new, random_tree(chance))
        # These forms mean the same to both.
        patterns = [chance.choice(["{}", "/{}", "{}/", "/a/{}"]).format(glob) for glob in chance.sample(GLOBS, 2)]
        source, ours, theirs = (write(folder / f"{n}-{seed}", tree) for n, tree in enumerate([new, old, old]))
        excludes = [f"--exclude={pattern}" for pattern in patterns]
        subprocess.run(["rsync", "-rlptq", "--delete", *excludes, f"{source}/", theirs], check=True)
        await copy(*Route("up", terminal, None)(source, ours), exclude=patterns, delete=True, skip_unchanged=True)
        assert read(ours) == read(theirs), (seed, patterns)
