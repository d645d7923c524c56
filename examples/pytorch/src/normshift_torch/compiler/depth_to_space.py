"""Has a pixel shuffle that is spelled out, as a permutation and a reshape, write channels-last.

As written it gives channels-first, and the next convolution or skip would need a second copy.
"""

import math
from typing import Any

from torch.fx import Graph, Node

from ..operators import suits_kernels
from ..unfused import merged_channels_last
from .effects import RESHAPES, Kind, first_input, kind_of, share_storage, storage_of
from .layouts import LayoutKeeper, takes_any_strides
from .nodes import are_equal, insert_before, name_of, value_of

MERGES = ("contiguous", "flatten", *RESHAPES, *RESHAPES.values())


def counts_merged(fine: Any, coarse: Any) -> list[int] | None:
    """How many neighbouring axes of the first shape make each axis of the second."""
    counts: list[int] = []
    for size in coarse:
        rest = fine[sum(counts) :]
        counts.append(next((n for n in range(1, len(rest) + 1) if are_equal([math.prod(rest[:n])], [size])), 0))
    return counts if all(counts) and sum(counts) == len(fine) else None


def asks_size(node: Node) -> bool:
    return name_of(node) == "size"


def merges_after(permuted: Node) -> list[Node]:
    """Up to the first with the rank of an image or a clip. Each but that has no other user."""
    chain = [permuted]
    while value_of(chain[-1]).dim() > 5:
        keeps_shape = are_equal(value_of(chain[-1]).shape, value_of(permuted).shape)
        users = [user for user in chain[-1].users if not (keeps_shape and asks_size(user))]
        if len(users) != 1 or name_of(users[0]) not in MERGES or first_input(users[0]) is not chain[-1]:
            return []
        if kind_of(users[0]) is not Kind.VIEW_OR_COPY:
            return []
        chain.append(users[0])
    return chain[1:]


def shuffle_to_channels_last(graph: Graph, writes: dict[Any, Node], layouts: LayoutKeeper) -> None:
    for permuted in list(graph.nodes):
        is_view = name_of(permuted) == "permute" and kind_of(permuted) is Kind.VIEW
        if not is_view or value_of(permuted).requires_grad or not (chain := merges_after(permuted)):
            continue
        last, value = chain[-1], value_of(chain[-1])
        counts = counts_merged(value_of(permuted).shape, value.shape)
        is_copy = storage_of(last) != storage_of(permuted) and not share_storage([permuted], writes)
        if counts and is_copy and value.dim() > 3 and suits_kernels(value) and takes_any_strides(last):
            merged = insert_before(last, merged_channels_last, permuted, counts)
            merged.meta["example_value"] = value
            last.replace_all_uses_with(merged)
            for node in reversed(chain):
                node.replace_all_uses_with(permuted, asks_size)
                graph.erase_node(node)
            layouts.results.add(merged)
