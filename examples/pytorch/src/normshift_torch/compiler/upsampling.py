"""Reads an upsampling by repetition, which a call can do as it loads."""

import operator
from typing import Any, NamedTuple

from torch.fx import Graph, Node
from torch.nn import functional

from .effects import CASTS, Kind, first_input, is_plain, kind_of, share_storage
from .layouts import LayoutKeeper
from .nodes import PRODUCTS, SUMS, are_equal, argument, insert_before, name_of, only_user, pieces_of, value_of
from .spelled_out import is_widening, source_of

FACTORS = (1, 2, 4, 8, 16, 32)


class Upsampling(NamedTuple):
    source: Node
    factors: list[int]
    nodes: list[Node]


def factors_of(node: Any) -> list[int | None]:
    """By spatial axis, for a nearest `interpolate`. None where the sizes are in no such ratio."""
    if name_of(node) != "interpolate" or argument(node, 3, "mode", "nearest") not in ("nearest", "nearest-exact"):
        return []
    small, large = value_of(first_input(node)).shape[2:], value_of(node).shape[2:]
    ratios = [next((f for f in FACTORS if are_equal([f * a], [b])), None) for a, b in zip(small, large, strict=True)]
    # A scale of 2.1 can give twice the size too, from other pixels.
    scale = argument(node, 2, "scale_factor")
    scales = scale if isinstance(scale, list | tuple) else [scale] * len(ratios)
    return [ratio if own is None or own == ratio else None for ratio, own in zip(ratios, scales, strict=True)]


def read_upsampling(node: Any) -> Upsampling | None:
    """With or without a detour through float32, which changes no value."""
    inner, nodes = node, [node]
    if name_of(node) in CASTS and name_of(inner := source_of(node)) == "interpolate":
        nodes = [source_of(inner), inner, node]
        if not is_widening(nodes[0]):
            return None
    factors = [factor for factor in factors_of(inner) if factor]
    if not factors or len(factors) != value_of(node).dim() - 2 or value_of(node).requires_grad:
        return None
    source = first_input(nodes[0])
    is_alike = is_plain(value_of(source)) and (value_of(source).dtype, value_of(source).device) == (
        value_of(node).dtype,
        value_of(node).device,
    )
    return Upsampling(source, factors, nodes) if is_alike else None


def factors_in_plane(node: Any) -> list[int | None]:
    """For the last two axes. The frames may have been upsampled in pieces."""
    pieces = pieces_of(node, 2) if value_of(node).dim() == 5 else []
    found = [factors_of(piece)[-2:] for piece in pieces or [node]]
    return found[0] if all(each == found[0] for each in found) else []


def convolve_before_upsampling(graph: Graph, writes: dict[Any, Node], layouts: LayoutKeeper) -> None:
    """A convolution of size 1 gives the same on each copy of a pixel. Where that makes a map of scale or shift, as in
    CogVideoX and SPADE, it can take each pixel once, and the norm repeats the result."""
    for node in list(graph.nodes):
        if name_of(node) not in ("conv2d", "conv3d") or name_of(only_user(node)) not in (*PRODUCTS, *SUMS):
            continue
        x, value, weight = first_input(node), value_of(node), value_of(argument(node, 1, "weight"))
        factors = factors_in_plane(x)
        is_pointwise = are_equal(weight.shape[2:], [1] * (weight.dim() - 2)) and are_equal(
            value.shape[2:], value_of(x).shape[2:]
        )
        is_dense = argument(node, 3, "stride", 1) in (1, (1, 1), (1, 1, 1))
        if len(factors) != 2 or None in factors or factors == [1, 1] or not (is_pointwise and is_dense):
            continue
        if value.requires_grad or kind_of(node) is not Kind.FRESH or share_storage([x, *x.all_input_nodes], writes):
            continue
        layouts.affected.add(node)
        every = (Ellipsis, *(slice(None, None, factor) for factor in factors))
        sparse = insert_before(node, operator.getitem, x, every)
        whole = insert_before(
            node.next,
            functional.interpolate,
            node,
            scale_factor=(1.0,) * (value.dim() - 4) + tuple(map(float, filter(None, factors))),
        )
        node.replace_all_uses_with(whole, lambda user, whole=whole: user is not whole)
        node.replace_input_with(x, sparse)
        sizes = [
            *value.shape[:-2],
            *(size // (factor or 1) for size, factor in zip(value.shape[-2:], factors, strict=True)),
        ]
        with value.fake_mode:
            sparse.meta["example_value"] = value_of(x)[every]
            node.meta["example_value"], whole.meta["example_value"] = value.new_empty(sizes), value
