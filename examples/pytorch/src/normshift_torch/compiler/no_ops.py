"""Takes out operations that change no value, which would otherwise stand between a norm and what it can fuse."""

from torch.fx import Graph, Node

from .layouts import LayoutKeeper
from .nodes import CONVOLUTIONS, argument, can_move_to_end, name_of, only_user, value_of
from .norms import read_norm, reason_to_leave


def is_idle_dropout(node: Node) -> bool:
    return name_of(node) == "dropout" and (argument(node, 1, "p") == 0 or argument(node, 2, "training") is False)


def divides_a_sum_by_one(node: Node) -> bool:
    """As diffusers' blocks do. Nothing else sees the sum, so it can stand in for the copy."""
    if name_of(node) != "truediv" or isinstance(node.args[1], Node) or node.args[1] != 1:
        return False
    total = node.all_input_nodes[0]
    is_fresh = name_of(total) == "add" and "out" not in total.kwargs and len(total.users) == 1
    return is_fresh and value_of(total) is not None and value_of(total).is_floating_point()


def lays_out_for_a_norm(node: Node) -> bool:
    """torch's group norm wants a contiguous x, and ours takes any."""
    norms = filter(None, map(read_norm, node.users)) if name_of(node) == "contiguous" else ()
    return any(norm.call.x is node and reason_to_leave(norm) is None for norm in norms)


def pads_by_nothing(node: Node) -> bool:
    """As a causal convolution of size 1 does. That is a copy, which a convolution can do without."""
    widths, user = argument(node, 1, "pad") if name_of(node) == "pad" else None, only_user(node)
    is_empty = isinstance(widths, tuple | list) and not any(widths)
    return is_empty and name_of(user) in CONVOLUTIONS and can_move_to_end({node, user}, set())


def remove_no_ops(graph: Graph, layouts: LayoutKeeper) -> None:
    for node in list(graph.nodes):
        drops_layout = (lays_out_for_a_norm(node) or pads_by_nothing(node)) and layouts.may_change(node)
        if drops_layout or is_idle_dropout(node) or divides_a_sum_by_one(node):
            source = argument(node, 0, "input")
            if drops_layout:
                layouts.note(source)
            node.replace_all_uses_with(source)
            graph.erase_node(node)
