"""Keeps tensors channels-last through our calls, without letting the program see other strides than it was traced with.

torch's group norm returns channels-first whatever it is given, and ours keeps the layout, which is much of the gain.
That changes the strides of what follows. New memory keeps such strides only if nothing that could share it can tell.
Any other is copied to its traced strides as soon as it is made, which Inductor fuses into whatever made it.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import size_hint

from ..operators import LIBRARY, NormCall, ops, suits_kernels
from .effects import RESHAPES, Kind, aliases_of, first_input, is_our_call, kind_of, storage_of
from .nodes import are_equal, argument, insert_before, is_one, name_of, value_of

FORMATS = {"conv2d": torch.channels_last, "conv3d": torch.channels_last_3d}


def in_order(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """Dense, with its axes in this order from the outermost. Costs nothing if it is already."""
    strides: list[Any] = [1] * tensor.dim()
    for inner, outer in zip(order[:0:-1], order[-2::-1], strict=True):
        strides[outer] = strides[inner] * tensor.shape[inner]
    return (
        tensor if are_equal(tensor.stride(), strides) else tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
    )


LIBRARY.define("in_order(Tensor(a) tensor, int[] order) -> Tensor(a)")
LIBRARY.impl("in_order", in_order, "CompositeImplicitAutograd")


def traced_order(value: Tensor) -> list[int]:
    """An axis of size 1 has the stride of the next one out. The order is the same for any size that is not known."""
    strides = [size_hint(stride, fallback=2**20) for stride in value.stride()]
    return sorted(range(value.dim()), key=lambda axis: (-strides[axis], is_one(value.shape[axis])))


def users_of_aliases(node: Node, kind: Kind) -> list[Node]:
    users = [(alias, user) for alias in aliases_of(node) for user in alias.users if kind_of(user) is kind]
    return [user for alias, user in users if kind is Kind.UNKNOWN or first_input(user) is alias]


def takes_any_strides(node: Node) -> bool:
    """Only known nodes see it, so it does not leave the graph either. And no write shows which of them made a copy."""
    copies, writes = users_of_aliases(node, Kind.VIEW_OR_COPY), users_of_aliases(node, Kind.WRITE)
    return not users_of_aliases(node, Kind.UNKNOWN) and not (copies and writes and min(copies) < max(writes))


def pin_copies(node: Node) -> None:
    """Where `contiguous` made a copy that the program can tell from a view, it becomes one whatever it is given. So the
    node itself is free to have other strides, and Inductor drops the copy if they are the very ones asked for."""
    for user in list(node.users):
        is_copy = user.target == "contiguous" and storage_of(user) != storage_of(node)
        if is_copy and kind_of(user) is Kind.VIEW_OR_COPY and not takes_any_strides(user):
            user.target = "clone"
            user.update_kwarg("memory_format", user.kwargs.get("memory_format", torch.contiguous_format))


def write_channels_last(y: Node) -> bool:
    """Has our call change the layout as it writes, if only convolutions read this. Backward would need a copy of dy."""
    call = y.args[0]
    is_y = y.target is operator.getitem and y.args[1] == 0 and isinstance(call, Node)
    if not is_y or value_of(y).requires_grad or any(name_of(user) not in FORMATS for user in y.users):
        return False
    call.update_arg(NormCall._fields.index("channels_last"), True)  # type: ignore[union-attr]
    return True


class LayoutKeeper:
    """Told of each change to the graph, and finished after the last."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.results: set[Node] = set()  # Those of our calls.
        self.caches: set[Node] = set()  # Those of them that may leave the graph in our layout.
        self.affected: set[Node] = set()  # Nodes that may be given other strides than they were traced with.

    def finish(self) -> None:
        if self.results or self.affected:
            self.convolve_channels_last()
        for node in list(self.graph.nodes):
            if node in self.results or (node in self.affected and kind_of(node) is Kind.FRESH):
                self.keep_or_restore(node)
            elif node in self.affected:
                self.pass_on(node)
                if node.op == "call_method" and node.target in RESHAPES:
                    node.target = RESHAPES[node.target]
                    node.kwargs = {"shape" if key == "size" else key: value for key, value in node.kwargs.items()}

    def pass_on(self, node: Node) -> None:
        """A view or a write has the strides of its first argument alone."""
        for user in node.users:
            kind = kind_of(user)
            if kind is Kind.FRESH or (kind is not Kind.UNKNOWN and first_input(user) is node):
                self.affected.add(user)

    def keep_or_restore(self, node: Node) -> None:
        value = value_of(node)
        pin_copies(node)
        if is_our_call(node) or (value is not None and (takes_any_strides(node) or self.is_passed_back(node))):
            self.pass_on(node)
        elif value is not None and value.dim() > 1:
            restored = insert_before(node.next, ops.in_order.default, node, traced_order(value))
            restored.meta = node.meta | {"from_normshift": True}
            node.replace_all_uses_with(restored, lambda user: user is not restored)

    def is_passed_back(self, node: Node) -> bool:
        """A cache only leaves the graph to come back with the next chunk."""
        return node in self.caches and all(user.op == "output" for user in node.users)

    def convolve_channels_last(self) -> None:
        """Inductor would do this itself, but then transpose on both sides of our calls to give them the traced layout.
        Like Inductor, it leaves a model with grouped convolutions alone."""
        convolutions = [node for node in self.graph.nodes if name_of(node) in FORMATS]
        if not torch._inductor.config.layout_optimization or any(
            argument(node, 6, "groups", 1) != 1 for node in convolutions
        ):
            return
        for node in convolutions:
            x, weight = first_input(node), value_of(argument(node, 1, "weight"))
            last = FORMATS[str(name_of(node))]
            if kind_of(node) is not Kind.FRESH or value_of(x).dim() != weight.dim() or not suits_kernels(value_of(x)):
                continue
            if x in self.results and write_channels_last(x):
                self.affected.add(node)
            elif not weight.is_contiguous(memory_format=last):
                laid_out = insert_before(node, "contiguous", x, memory_format=last)
                laid_out.meta["example_value"] = value_of(x)
                node.replace_input_with(x, laid_out)
                self.affected.add(node)
