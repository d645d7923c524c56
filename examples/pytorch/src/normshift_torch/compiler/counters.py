"""Steps every batch norm's `num_batches_tracked` in one kernel. Each is otherwise a launch of its own."""

from collections import Counter

import torch
from torch.fx import Graph, Node

from .effects import is_plain, storage_of
from .nodes import insert_before, name_of, value_of


def is_counting(node: Node) -> bool:
    """Adds 1 to an integer from outside the graph, which nothing in the graph reads."""
    if name_of(node) != "add_" or node.args[1:] != (1,) or node.kwargs or node.users:
        return False
    counter = node.all_input_nodes[0]
    value = value_of(counter)
    is_plain_integer = is_plain(value) and value.dim() == 0 and value.dtype == torch.int64
    return counter.op == "placeholder" and len(counter.users) == 1 and is_plain_integer


def count_together(graph: Graph) -> None:
    inputs_in = Counter(map(storage_of, graph.find_nodes(op="placeholder")))
    steps = [node for node in graph.nodes if is_counting(node) and inputs_in[storage_of(node.args[0])] == 1]
    if len(steps) > 1:
        insert_before(steps[-1], torch._foreach_add_, [step.args[0] for step in steps], 1)
        for step in steps:
            graph.erase_node(step)
