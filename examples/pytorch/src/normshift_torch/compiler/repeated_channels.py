"""Reads a pixel shuffle of repeated channels, as in the skips of Wan 2.2 and DC-AE, as a nearest upsampling."""

import math
from typing import Any

from torch.fx import Graph, Node
from torch.nn import functional

from ..operators import suits_kernels
from .depth_to_space import MERGES, asks_size, merges_after
from .effects import NUMBERS, Kind, first_input, kind_of
from .layouts import LayoutKeeper
from .nodes import are_equal, argument, insert_before, name_of, value_of
from .spelled_out import is_reordering
from .upsampling import FACTORS


def only_reader(node: Node) -> Any:
    readers = [user for user in node.users if not asks_size(user)]
    is_known = len(readers) == 1 and kind_of(readers[0]) is not Kind.UNKNOWN and first_input(readers[0]) is node
    return readers[0] if is_known else None


def shuffle_after(repeated: Node) -> tuple[list[Any], list[Node]]:
    """Its factor along each spatial axis, and its nodes. Both are empty if there is none."""
    user, small = only_reader(repeated), value_of(first_input(repeated)).shape
    axes = len(small) - 2
    if name_of(user) == "pixel_shuffle" and axes == 2:
        return [argument(user, 1, "upscale_factor")] * 2, [user]
    permuted = only_reader(user) if name_of(user) in MERGES else None
    in_pairs = [axis for factor in range(2, 2 + axes) for axis in (factor + axes, factor)]
    if permuted is None or not is_reordering(permuted, [0, 1, *in_pairs]):
        return [], []
    split = value_of(user).shape
    is_shuffle = are_equal(split[:2] + split[2 + axes :], small)
    return (list(split[2 : 2 + axes]), [user, permuted, *merges_after(permuted)]) if is_shuffle else ([], [])


def upsample_repeated_channels(graph: Graph, layouts: LayoutKeeper) -> None:
    replaced: set[Node] = set()
    for repeated in list(graph.nodes):
        if (
            name_of(repeated) != "repeat_interleave"
            or kind_of(repeated) is not Kind.FRESH
            or value_of(repeated).requires_grad
        ):
            continue
        small, repeats = value_of(first_input(repeated)), argument(repeated, 1, "repeats")
        if argument(repeated, 2, "dim") != 1 or small.dim() < 4 or not suits_kernels(small):
            continue
        factors, nodes = shuffle_after(repeated)
        if not nodes or not all(type(each) is int and each in FACTORS for each in factors):
            continue
        sizes = [*small.shape[:2], *(each * size for each, size in zip(factors, small.shape[2:], strict=True))]
        if repeats == math.prod(factors) and are_equal(value_of(nodes[-1]).shape, sizes):
            scale = tuple(map(float, factors))
            whole = insert_before(repeated, functional.interpolate, first_input(repeated), scale_factor=scale)
            whole.meta["example_value"] = value_of(nodes[-1])
            nodes[-1].replace_all_uses_with(whole)
            layouts.affected.add(whole)
            replaced.update([repeated, *nodes])
    # They may have been asked for their sizes, if only for each other's sake.
    for node in reversed(list(graph.nodes)) if replaced else ():
        is_size = isinstance(node.meta.get("example_value"), NUMBERS) and name_of(node) and kind_of(node) is Kind.FRESH
        if not node.users and (is_size or node in replaced):
            graph.erase_node(node)
