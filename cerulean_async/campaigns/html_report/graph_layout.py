"""Arrange the stages and their needs in layers, so that every need points the same way.

Stages stand in the even layers. A need has a place of its own in each layer that it crosses, and its label in the last
of those, so neither lines nor labels lie on a stage.
"""

import graphlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from cerulean_async.campaigns.html_report.data import Needs

_SWEEPS = 3


class Edge(NamedTuple):
    source: str
    target: str
    by: tuple[str, ...] | None
    """The parameters that pair the tasks, or `None` if the target only follows the source in the file."""

    @property
    def label(self) -> str:
        return "then" if self.by is None else f"by {', '.join(self.by)}" if self.by else "all"


class Waypoint(NamedTuple):
    edge: Edge
    layer: int


Node = str | Waypoint


class Layers(NamedTuple):
    nodes: list[list[Node]]
    routes: dict[Edge, list[Node]]
    """Each edge's nodes, from its source to its target."""


def edges(needs: Mapping[str, Needs]) -> list[Edge]:
    """Return every need that was written, and of the file's order only what does not follow from other edges."""
    found = [
        Edge(source, target, tuple(by))
        for target, sources in needs.items()
        for source, by in (sources or {}).items()
        if source in needs
    ]
    names = list(needs)
    for position, target in enumerate(names):
        if needs[target] is None:
            earlier = names[:position]
            implied = _ancestors(earlier, found)
            found += [Edge(source, target, None) for source in earlier if source not in implied]
    return found


def _ancestors(names: list[str], found: list[Edge]) -> set[str]:
    sources = defaultdict(set)
    for edge in found:
        sources[edge.target].add(edge.source)
    seen: set[str] = set()
    todo = list(names)
    while todo:
        new = sources[todo.pop()] - seen
        seen |= new
        todo += new
    return seen


def layers(needs: Mapping[str, Needs]) -> Layers:
    found = edges(needs)
    sources = {name: [edge.source for edge in found if edge.target == name] for name in needs}
    depth: dict[str, int] = {}
    for name in graphlib.TopologicalSorter(sources).static_order():
        depth[name] = max((depth[source] + 2 for source in sources[name]), default=0)
    nodes: list[list[Node]] = [[] for _ in range(max(depth.values(), default=0) + 1)]
    for name in needs:
        nodes[depth[name]].append(name)
    routes: dict[Edge, list[Node]] = {}
    for edge in found:
        between = [Waypoint(edge, layer) for layer in range(depth[edge.source] + 1, depth[edge.target])]
        for waypoint in between:
            nodes[waypoint.layer].append(waypoint)
        routes[edge] = [edge.source, *between, edge.target]
    return Layers(nodes, routes)


def offsets(graph: Layers, breadth: Callable[[Node], float]) -> dict[Node, float]:
    """Return where each node's centre lies across its layer: near its neighbours, and with `breadth` to itself."""
    before, after = defaultdict(list), defaultdict(list)
    for route in graph.routes.values():
        for first, second in pairwise(route):
            after[first].append(second)
            before[second].append(first)
    at: dict[Node, float] = {}
    for layer in graph.nodes:
        at |= _spread(dict.fromkeys(layer, 0.0), breadth)
    forward, backward = (graph.nodes, before), (graph.nodes[::-1], after)
    for order, neighbours in [forward, backward] * _SWEEPS + [forward]:
        for layer in order:
            at |= _spread({node: fmean(at[each] for each in neighbours[node] or [node]) for node in layer}, breadth)
    least = min((centre - breadth(node) / 2 for node, centre in at.items()), default=0)
    return {node: centre - least for node, centre in at.items()}


def _spread(wanted: dict[Node, float], breadth: Callable[[Node], float]) -> dict[Node, float]:
    """Place nodes where they are wanted. Those that would overlap stand side by side, around their mean."""

    def packed(group: list[Node]) -> dict[Node, float]:
        centres, edge = {}, 0.0
        for node in group:
            centres[node] = edge + breadth(node) / 2
            edge += breadth(node)
        shift = fmean(wanted[node] - centre for node, centre in centres.items())
        return {node: centre + shift for node, centre in centres.items()}

    groups: list[dict[Node, float]] = []
    for node in sorted(wanted, key=wanted.__getitem__):
        group = packed([node])
        while groups:
            last, first = next(reversed(groups[-1])), next(iter(group))
            if groups[-1][last] + breadth(last) / 2 <= group[first] - breadth(first) / 2:
                break
            group = packed([*groups.pop(), *group])
        groups.append(group)
    return {node: centre for group in groups for node, centre in group.items()}
