"""Takes out copies that change no value, which would otherwise stand between a norm and what it can fuse."""

from typing import Any

from torch.fx import Graph, Node

from .effects import Kind, aliases_of, first_input, is_idle_dropout, kind_of, last_writes, storage_of
from .layouts import LayoutKeeper, users_of_aliases
from .nodes import CONVOLUTIONS, argument, name_of, only_user, value_of
from .norms import read_norm, reason_to_leave


def divides_by_one(node: Node) -> bool:
    """As diffusers' blocks do."""
    return name_of(node) == "truediv" and isinstance(node.args[1], int | float) and node.args[1] == 1


def lays_out_for_a_norm(node: Node) -> bool:
    """torch's group norm wants a contiguous x, and ours takes any."""
    norms = filter(None, map(read_norm, node.users)) if name_of(node) == "contiguous" else ()
    return any(norm.call.x is node and reason_to_leave(norm) is None for norm in norms)


def leaves_channels_last(node: Node) -> bool:
    """Without Inductor this would be a copy, and the next convolution would make another."""
    is_default = name_of(node) == "contiguous" and len(node.args) == 1 and not node.kwargs
    return (
        is_default
        and value_of(node).dim() > 3
        and all(name_of(user) in (*CONVOLUTIONS, "interpolate", "pad") for user in node.users)
    )


def pads_by_nothing(node: Node) -> bool:
    """As a causal convolution of size 1 does."""
    widths = argument(node, 1, "pad") if name_of(node) == "pad" else None
    return isinstance(widths, tuple | list) and not any(widths) and name_of(only_user(node)) in CONVOLUTIONS


def can_use_original(copy: Node, writes: dict[Any, Node]) -> bool:
    """Whether nothing can tell the two apart: neither is written from here on, and only known nodes see the copy."""
    original, value = value_of(first_input(copy)), value_of(copy)
    storages = map(storage_of, (first_input(copy), *aliases_of(copy)))
    return (
        kind_of(copy) in (Kind.FRESH, Kind.VIEW_OR_COPY)
        and original is not None
        and (original.dtype, original.requires_grad) == (value.dtype, value.requires_grad)
        and all(writes[storage] < copy for storage in storages if storage in writes)
        and not users_of_aliases(copy, Kind.UNKNOWN)
    )


def remove_no_ops(graph: Graph, layouts: LayoutKeeper, is_eager: bool) -> None:
    writes = last_writes(graph)
    for node in list(graph.nodes):
        is_idle = is_idle_dropout(node) or divides_by_one(node) or lays_out_for_a_norm(node) or pads_by_nothing(node)
        if is_idle or (is_eager and leaves_channels_last(node)):
            original = first_input(node)
            if can_use_original(node, writes):
                layouts.pass_on(node)
                # Views of the copy were traced on its memory.
                original.meta["copies"] = [*original.meta.get("copies", ()), value_of(node)]
                node.replace_all_uses_with(original)
                graph.erase_node(node)
