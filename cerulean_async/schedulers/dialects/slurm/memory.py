"""The most memory that a job can get in each partition. It comes from scontrol, as sinfo does not show the limits."""

import collections
from collections.abc import Mapping, Sequence

from cerulean_async.schedulers.dialects import Reply, whole_number

_Settings = Mapping[str, str]

_WANTED = "PartitionName|TotalNodes|MaxMemPer(Node|CPU)|SelectTypeParameters|CPUTot|RealMemory|MemSpecLimit|Partitions"
# Only the wanted settings are sent, and nodes that agree in them are counted on the cluster.
_SUMMARISE = (
    """awk '{ sub(/ += /, "="); kept = ""; """
    f"""for (i = 1; i <= NF; i++) if ($i ~ /^({_WANTED})=/) kept = kept " " $i; """
    """if (kept) count[kept]++ } END { for (kept in count) print count[kept] kept; print "end" }'"""
)
_SHOW = " && ".join(f"scontrol $cr_cluster {what}" for what in ("show config", "-o show partition", "-o show node"))
_NOT_TRACKED = 1  # The RealMemory of a node for which the site has set none.

COMMAND = f"set -o pipefail; {{ {_SHOW}; }} | {_SUMMARISE}"


# 1 MaxMemPerNode=UNLIMITED
# 1 SelectTypeParameters=CR_CPU_MEMORY
# 1 PartitionName=batch TotalNodes=2 SelectTypeParameters=NONE MaxMemPerNode=UNLIMITED
# 2 CPUTot=16 RealMemory=4000 MemSpecLimit=500 Partitions=batch,short
# end
def parse(scontrol: Reply) -> dict[str, int | None]:
    """Return the megabytes for each partition. The result is empty if the answer is not whole."""
    if scontrol.exit_code or not scontrol.stdout.endswith("\nend\n"):
        return {}
    cluster: dict[str, str] = {}
    partitions = {}
    nodes = collections.defaultdict(list)
    for count, *words in filter(None, map(str.split, scontrol.stdout.splitlines())):
        # The first of a name holds, as an operator's note comes later in the line and may say anything.
        settings = {name: value for name, _, value in (word.partition("=") for word in reversed(words))}
        if "RealMemory" in settings:
            for name in settings.get("Partitions", "").split(","):
                nodes[name].append((whole_number(count) or 0, settings))
        elif "PartitionName" in settings:
            partitions[settings["PartitionName"]] = settings
        else:
            cluster |= settings
    return {name: _most_in(partition, nodes[name], cluster) for name, partition in partitions.items()}


def _most_in(partition: _Settings, nodes: Sequence[tuple[int, _Settings]], cluster: _Settings) -> int | None:
    if not all((whole_number(node["RealMemory"]) or 0) > _NOT_TRACKED for _, node in nodes):
        return None
    # A partition with no limit of its own shows this value, and has the cluster's limit.
    limits = cluster if partition.get("MaxMemPerNode") == "UNLIMITED" else partition
    per_node, per_cpu = whole_number(limits.get("MaxMemPerNode")), whole_number(limits.get("MaxMemPerCPU"))
    selection = partition.get("SelectTypeParameters", "NONE")
    if selection == "NONE":
        selection = cluster.get("SelectTypeParameters", "")
    sizes = [_most_on(node, per_cpu, is_consumable="MEMORY" in selection.upper()) for _, node in nodes]
    # Slurm can hide nodes, such as cloud nodes that are powered down. One of those may be the largest.
    all_shown = sum(count for count, _ in nodes) == whole_number(partition.get("TotalNodes"))
    largest = max(sizes) if sizes and all_shown else None
    return min(filter(None, [per_node, largest]), default=None)


def _most_on(node: _Settings, per_cpu: int | None, *, is_consumable: bool) -> int:
    memory = int(node["RealMemory"])
    if is_consumable:  # Otherwise Slurm lets a job ask for the reserved part too.
        memory -= whole_number(node.get("MemSpecLimit")) or 0
    cpus = whole_number(node.get("CPUTot"))
    # Slurm adds CPUs to a job until it is within the limit for each.
    return min(memory, per_cpu * cpus) if per_cpu and cpus else memory
