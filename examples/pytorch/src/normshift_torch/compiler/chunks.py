"""Makes one group norm of several that a model runs on chunks of its batch, to save memory that ours does not need."""

import operator

import torch
from torch.fx import Graph, Node

from .effects import can_replace, first_input
from .nodes import argument, insert_before, name_of, pieces_of, value_of
from .norms import read_norm, reason_to_leave


def merge(cat: Node) -> None:
    pieces = pieces_of(cat, 0)
    norms = [read_norm(piece) if name_of(piece) == "group_norm" else None for piece in pieces]
    calls = [norm.call for norm in norms if norm is not None and reason_to_leave(norm) is None]
    if not pieces or len(calls) != len(pieces) or calls[0].x.target is not operator.getitem:
        return
    chunks, split = [call.x for call in calls], calls[0].x.args[0]
    if name_of(split) not in ("split", "chunk") or argument(split, 2, "dim", 0) != 0:
        return
    nodes, whole = {split, *chunks, *pieces, cat}, calls[0]._replace(x=first_input(split))
    if (
        [(chunk.target, chunk.args) for chunk in chunks]
        == [(operator.getitem, (split, i)) for i in range(len(split.meta["example_value"]))]
        and all(call._replace(x=whole.x) == whole for call in calls)
        and all(nodes.issuperset(node.users) for node in nodes - {cat})
        and isinstance(whole.x, Node)
        and can_replace(nodes, whole)
    ):
        norm = insert_before(cat, torch.group_norm, whole.x, whole.groups, whole.weight, whole.bias, whole.eps)
        norm.meta = pieces[0].meta | {"example_value": value_of(cat)}
        cat.replace_all_uses_with(norm)
        for node in sorted(nodes, reverse=True):
            cat.graph.erase_node(node)


def merge_chunks(graph: Graph) -> None:
    for node in list(graph.nodes):
        merge(node)
