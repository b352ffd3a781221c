"""The most memory that a job can get in each queue. It comes from qconf, as qstat shows only what is free now."""

import collections
import re
from collections.abc import Mapping

from cerulean_async.schedulers.dialects import Reply, whole_number

_Settings = Mapping[str, str]

_WANTED_LINES = "^(qname|hostname|slots|pe_list|complex_values|[hs]_(vmem|rss|data)) | MEMORY "
_SHOW = "qconf -sc && qconf -sq '*@*' && qconf -sel | sed 's/^/-se /' | xargs qconf -se global"
_UNITS = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20, "g": 10**9, "G": 2**30, "t": 10**12, "T": 2**40}

COMMAND = (
    f"set -o pipefail; (export SGE_SINGLE_LINE=1; {_SHOW}) | LC_ALL=C grep -aE '{_WANTED_LINES}' "
    "| tr -s ' ' && echo end"
)


# h_vmem h_vmem MEMORY <= YES YES 1G 0
# qname all.q
# hostname n1
# slots 16
# h_vmem INFINITY
# hostname n1
# complex_values h_vmem=32G
# end
def parse(qconf: Reply, resource: str) -> dict[str, int | None]:
    """Return the megabytes of `resource` for each queue. The result is empty if the answer is not whole."""
    if qconf.exit_code or not qconf.stdout.endswith("\nend\n"):
        return {}
    definitions = re.findall(r"^([^#\s]+) (\S+) MEMORY <= \S+ (\S+)", qconf.stdout, re.MULTILINE)
    found = [(name, consumable) for name, shortcut, consumable in definitions if resource in (name, shortcut)]
    # A resource that is counted once for a job or a host has no figure, as `memory` is divided by the slots.
    if not found or found[0][1] not in ("YES", "NO"):
        return {}
    name, consumable = found[0]
    pattern = r"^(?:qname .*\n)?hostname .*\n(?:(?!qname |hostname ).*\n)*"
    blocks = [
        dict(re.findall(r"^(\S+) (.*?) ?$", block, re.MULTILINE))
        for block in re.findall(pattern, qconf.stdout, re.MULTILINE)
    ]
    hosts = {block["hostname"]: block for block in blocks if "qname" not in block}
    sizes = collections.defaultdict(list)
    for instance in blocks:
        if "qname" in instance and instance.get("slots") != "0":
            levels = [
                _complex_values(each) for each in (instance, hosts.get(instance["hostname"]), hosts.get("global"))
            ]
            sizes[instance["qname"]].append(_most_in(instance, levels, name, is_consumable=consumable == "YES"))
    return {queue: None if None in each else max(filter(None, each), default=None) for queue, each in sizes.items()}


def _most_in(instance: _Settings, levels: list[_Settings], resource: str, *, is_consumable: bool) -> int | None:
    """Return the megabytes on one host. `levels` are the complex values of the queue, the host and the cluster."""
    values = [size for level in levels if (size := _bytes(level.get(resource))) is not None]
    totals, per_slot = (values, []) if is_consumable else ([], values)
    if (limit := _bytes(instance.get(resource))) is not None:
        per_slot.append(limit)
    counts = [count for each in (instance, *levels) if (count := whole_number(each.get("slots")))]
    slots = 1 if instance.get("pe_list") == "NONE" else min(counts, default=None)
    if per_slot and slots:
        totals.append(min(per_slot) * slots)
    return min(totals) // 2**20 if totals else None


def _complex_values(settings: _Settings | None) -> _Settings:
    return dict(re.findall(r"([^\s,=]+)=([^\s,]+)", (settings or {}).get("complex_values", "")))


def _bytes(text: str | None) -> int | None:
    """Return the bytes in a size such as `1.5G`, or `None` for one such as `INFINITY`."""
    size = re.fullmatch(r"(\d{1,20}\.?\d*)([kKmMgGtT]?)", text or "")
    return int(float(size[1]) * _UNITS[size[2]]) if size else None
