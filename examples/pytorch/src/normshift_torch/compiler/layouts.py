"""Keeps tensors channels-last through our calls, without letting the program see other strides than it was traced with.

torch's group norm returns channels-first whatever it is given, and ours keeps the layout, which is much of the gain.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from .nodes import argument, insert_before, name_of, share_storage, storage_of, value_of, written_by

RESHAPES = {"view": "reshape", "view_as": "reshape_as"}
# Whether these copy depends on the strides, which shows if the copy or the original is written later.
MAY_COPY = (*RESHAPES, *RESHAPES.values(), "flatten", "unflatten", "ravel", "contiguous", "to")
READ_STRIDES = ("as_strided", "as_strided_", "stride", "storage_offset", "is_contiguous", "view_as_complex", "data_ptr")


def is_checkpoint(node: Node) -> bool:
    return getattr(node.target, "__name__", "") == "tag_activation_checkpoint"


def depends_on_strides(graph: Graph) -> bool:
    written_later: set[Any] = set()
    for node in reversed(graph.nodes):
        name = name_of(node)
        reinterprets = name == "view" and isinstance(argument(node, 1, "dtype"), torch.dtype)
        opaque = isinstance(node.target, torch._ops.HigherOrderOperator) and not is_checkpoint(node)
        aten_view = str(node.target).startswith(("aten.view", "aten._unsafe_view", "aten.as_strided"))
        if name in READ_STRIDES or reinterprets or opaque or aten_view:
            return True
        if name in MAY_COPY and share_storage([node, *node.all_input_nodes[:1]], written_later):
            return True
        written_later.update(map(storage_of, written_by(node)))
    return False


def with_traced_strides(node: Node, place: Node) -> Node:
    """Costs nothing if it has them. A tensor with gaps keeps the strides that it gets."""
    value = value_of(node)
    if value is None or value.layout != torch.strided or value.dim() < 2:
        return node
    if value.is_contiguous():
        return insert_before(place, "contiguous", node)
    order = value.dim_order()
    if not value.permute(order).is_contiguous():
        return node
    dense = insert_before(place, "contiguous", insert_before(place, "permute", node, order))
    return insert_before(place, "permute", dense, tuple(order.index(axis) for axis in range(value.dim())))


class LayoutKeeper:
    """Made before the graph changes, and finished after."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.is_strict = depends_on_strides(graph)
        self.changed: set[Node] = set()

    def note(self, result: Node) -> None:
        """Takes a tensor whose users may now see other strides, such as the result of one of our calls."""
        if not self.is_strict:
            self.changed.add(result)
            return
        users = set(result.users)
        restored = with_traced_strides(result, result.next)
        restored.meta["example_value"] = value_of(result)
        result.replace_all_uses_with(restored, lambda user: user in users)

    def may_change(self, node: Node) -> bool:
        """Whether its users may be given a tensor with other strides."""
        return not self.is_strict and not any(user.op == "output" or is_checkpoint(user) for user in node.users)

    def finish(self) -> None:
        if self.changed:
            self.convolve_channels_last()
        for node in list(self.graph.nodes):
            affected = self.changed.intersection(node.all_input_nodes)
            if not affected:
                continue
            self.changed.add(node)
            if node.op == "call_method" and node.target in RESHAPES:
                node.target = RESHAPES[node.target]
                node.kwargs = {"shape" if key == "size" else key: value for key, value in node.kwargs.items()}
            elif node.op == "output" or is_checkpoint(node):
                for tensor in sorted(affected):
                    node.replace_input_with(tensor, with_traced_strides(tensor, node))

    def convolve_channels_last(self) -> None:
        """Inductor would do this itself, but then transpose on both sides of our calls to give them the traced layout.
        Like Inductor, it leaves a model with grouped convolutions alone."""
        convolutions = [node for node in self.graph.nodes if name_of(node) == "conv2d"]
        if not torch._inductor.config.layout_optimization or any(
            argument(node, 6, "groups", 1) != 1 for node in convolutions
        ):
            return
        for node in convolutions:
            x, weight = argument(node, 0, "input"), value_of(argument(node, 1, "weight"))
            if value_of(x).dim() == 4 and not weight.is_contiguous(memory_format=torch.channels_last):
                last = insert_before(node, "contiguous", x, memory_format=torch.channels_last)
                node.replace_input_with(x, last)
                self.changed.add(last)
