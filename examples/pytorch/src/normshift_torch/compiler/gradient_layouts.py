"""Keeps the layouts that the rewrite chooses out of the gradients that a program can see.

Those are the gradients of the graph's inputs, and of the results of unknown nodes. Their traced strides are not in the
graph, so each gets the layout of its own tensor, as autograd gives a `.grad`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..operators import LIBRARY, ops
from .effects import Kind, aliases_of, first_input, is_plain, kind_of
from .layouts import traced_order
from .nodes import insert_before, value_of


class GradientInOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, order: Sequence[int]) -> Tensor:
        ctx.order = order
        ctx.set_materialize_grads(False)
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, None]:
        if gradient is not None:
            # Unlike `in_order`, this makes no copy for the stride of an axis of size 1, which means nothing.
            gradient = gradient.permute(ctx.order).contiguous().movedim(list(range(gradient.dim())), ctx.order)
        return gradient, None


LIBRARY.define("gradient_in_order(Tensor(a) tensor, int[] order) -> Tensor(a)")
LIBRARY.impl("gradient_in_order", GradientInOrder.apply, "CompositeImplicitAutograd")


def needs_gradient(node: Node) -> bool:
    return bool(is_plain(value_of(node)) and value_of(node).requires_grad)


def upstream_of(graph: Graph, changed: set[Node]) -> set[Node]:
    """The known nodes whose backward may give other strides, now that these have changed."""
    found = set(filter(needs_gradient, changed))
    for node in reversed(graph.nodes):
        if not found.isdisjoint(node.users) and kind_of(node) is not Kind.UNKNOWN:
            found.add(node)
    return found


def restore_gradients(graph: Graph, changed: set[Node], is_eager: bool) -> None:
    upstream = upstream_of(graph, changed)
    sources = [node for node in graph.nodes if node.op in ("placeholder", "get_attr") or kind_of(node) is Kind.UNKNOWN]
    if is_eager:  # There each reader costs the host a call, and autograd lays a parameter's `.grad` out anyway.
        sources = [node for node in sources if not isinstance(value_of(node), torch.nn.Parameter)]
    for alias in dict.fromkeys(alias for source in sources for alias in aliases_of(source)):
        if not needs_gradient(alias) or value_of(alias).dim() < 2:
            continue
        for user in [user for user in alias.users if user in upstream]:
            # Only for a reader, since a write has to reach the tensor itself.
            if kind_of(user) is Kind.FRESH or first_input(user) is not alias:
                reader = insert_before(user, ops.gradient_in_order.default, alias, traced_order(value_of(alias)))
                user.replace_input_with(alias, reader)
