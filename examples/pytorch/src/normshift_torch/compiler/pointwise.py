"""Fuses the biases, sums, upsamplings and borders that have no norm near them.

A copy that changes nothing stands in for the norm, so that the same matcher grows a call from it. Without Inductor each
of these is a kernel of its own, and a slow one in channels-last. With it, only a border is worth taking.
"""

from collections.abc import Iterator
from typing import Any

from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import size_hint

from ..operators import NormCall, suits_kernels
from .effects import Kind, first_input, is_plain, kind_of
from .matching import Fusion, has_pending_bias, is_in_memory, is_private_sum
from .nodes import SUMS, insert_before, name_of, pieces_of, value_of
from .norms import Norm
from .upsampling import read_upsampling

LEAST_ELEMENTS = 1 << 19  # Below this, the call takes the host longer than the kernels that it replaces take the GPU.


def bordered_by(node: Node) -> Node | None:
    """The tensor that this puts a border or frames around."""
    if name_of(node) == "pad":
        return None if pieces_of(first_input(node), 2) and bordered_by(first_input(node)) else first_input(node)
    pieces = pieces_of(node, 2)
    copied = [piece for piece in pieces if any(piece is not other and piece in sources_of(other) for other in pieces)]
    return copied[0] if copied else pieces[1] if len(pieces) == 2 else None


def sources_of(node: Any) -> Iterator[Node]:
    while kind_of(node) is Kind.VIEW or name_of(node) == "repeat":
        yield (node := first_input(node))


def seed_at(node: Node, is_eager: bool) -> tuple[Node, list[Node], set[str]] | None:
    """A tensor, the users that the call would serve, and the parts of which it has to take one to be of use."""
    if (source := bordered_by(node)) is not None and (is_eager or is_in_memory(source) or read_upsampling(source)):
        return source, [user for user in source.users if user is node or kind_of(user) is Kind.VIEW], {"padding"}
    is_sum = name_of(node) in SUMS and len(node.all_input_nodes) == 2 and is_private_sum(node)
    if is_eager and (is_sum or has_pending_bias(node) or read_upsampling(node)) and kind_of(node) is not Kind.UNKNOWN:
        return node, list(node.users), {"convolution bias", "input_bias", "upsampling"}
    return None


def is_worth_a_call(value: Any) -> bool:
    if not (is_plain(value) and suits_kernels(value) and value.dim() > 3) or value.requires_grad:
        return False
    return bool(size_hint(value.numel(), fallback=0) >= LEAST_ELEMENTS)


def pointwise_fusions(graph: Graph, writes: dict[Any, Node], is_eager: bool) -> Iterator[Fusion]:
    """From the graph's end, so that each grows from its last sum or border. Each must be replaced before the next."""
    for node in reversed(list(graph.nodes)):
        seed = None if node._erased or not is_worth_a_call(value_of(node)) else seed_at(node, is_eager)
        if seed is None or not seed[1]:
            continue
        source, users, gains = seed
        copy = insert_before(source.next if source is node else min(users), "clone", source)
        copy.meta = source.meta | {"from_normshift": True}
        for user in users:
            user.replace_input_with(source, copy)
        fusion = Fusion(Norm("pass", NormCall(source, groups=1, normalise=False), [copy]), writes, is_eager)
        if gains.intersection(fusion.parts) and not value_of(fusion.y).requires_grad:
            yield fusion
        else:
            copy.replace_all_uses_with(source)
            graph.erase_node(copy)
