from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from cerulean_async.campaigns.html_report import graph_layout


def edges(**needs):
    return {(edge.source, edge.target): edge.label for edge in graph_layout.edges(needs)}


def test_stages_without_needs_form_a_chain():
    assert edges(a=None, b=None, c=None) == {("a", "b"): "then", ("b", "c"): "then"}


def test_a_stage_without_needs_follows_the_end_of_each_branch():
    assert edges(a={}, b={"a": ["x", "y"]}, c={}, d=None) == {
        ("a", "b"): "by x, y",
        ("b", "d"): "then",
        ("c", "d"): "then",
    }


def test_a_needed_stage_may_stand_later():
    graph = graph_layout.layers({"plot": {"run": []}, "run": {}})
    assert (graph.nodes[0], graph.nodes[2]) == (["run"], ["plot"])


@st.composite
def campaigns(draw):
    needs = {"0": None}
    for index in range(1, draw(st.integers(1, 9))):
        needs[str(index)] = draw(st.none() | st.dictionaries(st.sampled_from(list(needs)), st.just([])))
    return needs


@given(campaigns())
def test_needs_lead_forward_and_nothing_overlaps(needs):
    def breadth(node):
        return 70 if isinstance(node, str) else 20

    graph = graph_layout.layers(needs)
    offsets = graph_layout.offsets(graph, breadth)
    layer_of = {node: index for index, layer in enumerate(graph.nodes) for node in layer}
    for route in graph.routes.values():
        assert {layer_of[second] - layer_of[first] for first, second in pairwise(route)} == {1}
    for layer in graph.nodes:
        for first, second in pairwise(sorted(layer, key=offsets.get)):
            assert offsets[second] - offsets[first] > (breadth(first) + breadth(second)) / 2 - 0.001
