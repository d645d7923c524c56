"""Norms that a model spells out in several operations, since torch has no call for them."""

import math
from typing import Any

import torch
from torch.fx import Node

from ..operators import NormCall
from .effects import first_input
from .nodes import PRODUCTS, SUMS, are_equal, argument, is_one, name_of, only_user, operands, value_of

RESHAPES = ("reshape", "view", "flatten", "unflatten")
Match = tuple[NormCall, list[Node]]


def is_reordering(node: Any, order: list[int]) -> bool:
    name, rank = name_of(node), len(order)
    if name not in ("permute", "transpose") or node.kwargs or value_of(node).dim() != rank:
        return False
    axes = node.args[1] if isinstance(node.args[1], tuple | list) else node.args[1:]
    if not all(isinstance(axis, int) for axis in axes):
        return False
    axes = [axis % rank for axis in axes]
    if name == "transpose":
        axes = [{axes[0]: axes[1], axes[1]: axes[0]}.get(axis, axis) for axis in range(rank)]
    return bool(axes == order)


def source_of(node: Any) -> Any:
    """The first argument, if nothing else uses it."""
    source = node.args[0] if isinstance(node, Node) and node.args else None
    return source if isinstance(source, Node) and len(source.users) == 1 else None


def is_channel_vector(node: Any, x: Any) -> bool:
    value = value_of(node)
    if value is None or value.dim() not in (x.dim(), x.dim() - 1) or not value.is_floating_point():
        return False
    samples, channels, *plane = [1] * (x.dim() - value.dim()) + list(value.shape)
    return value.device == x.device and are_equal([channels], x.shape[1:2]) and all(map(is_one, [samples, *plane]))


def by_frame(call: NormCall, node: Node) -> Match | None:
    """A group norm between views that take the frames into the batch, and out again."""
    folded, unfolded = source_of(node), only_user(node)
    swapped, result = source_of(folded), only_user(unfolded)
    if not (name_of(folded) in RESHAPES and name_of(unfolded) in RESHAPES and swapped and result):
        return None
    clips = value_of(swapped).shape
    order = [0, 2, 1, *range(3, len(clips))]
    if (
        is_reordering(swapped, order)
        and is_reordering(result, order)
        and are_equal(value_of(folded).shape[1:], clips[2:])
        and are_equal(value_of(unfolded).shape, clips)
        and value_of(folded).dtype == value_of(swapped).dtype
        and value_of(unfolded).dtype == value_of(node).dtype
    ):
        return call._replace(x=swapped.args[0], sample_axes=1), [swapped, folded, node, unfolded, result]
    return None


def over_channels(node: Node) -> Match | None:
    """A layer norm or an RMS norm between permutations that put the channels last, and back."""
    moved, result, shape = source_of(node), only_user(node), argument(node, 1, "normalized_shape")
    rank = value_of(node).dim()
    if not (
        is_reordering(moved, [0, *range(2, rank), 1])
        and is_reordering(result, [0, rank - 1, *range(1, rank - 1)])
        and isinstance(shape, tuple | list)
        and len(shape) == 1
    ):
        return None
    call = NormCall(moved.args[0], argument(node, 2, "weight"), groups=1, sample_axes=rank - 2)
    if name_of(node) == "layer_norm":
        call = call._replace(bias=argument(node, 3, "bias"), eps=argument(node, 4, "eps", 1e-5))
    else:
        call = call._replace(subtract_mean=False, eps=argument(node, 3, "eps"))
    return None if call.eps is None else (call, [moved, node, result])


def scaled_unit_vectors(node: Node) -> Match | None:
    """F.normalize(x, dim=1) * sqrt(C) * gamma + beta, with or without a detour through float32."""
    x, nodes = first_input(node), [node]
    if (argument(node, 1, "p", 2), argument(node, 2, "dim", 1), argument(node, 4, "out")) != (2, 1, None):
        return None
    if name_of(back := only_user(node)) == "to" and len(back.args) == 2 and isinstance(back.args[1], torch.dtype):
        if name_of(x) == "float" and len(x.users) == 1:
            x, nodes = x.args[0], [x, node]
        if value_of(back).dtype != value_of(x).dtype:
            return None
        nodes.append(back)
    value = value_of(x)

    def take(names: tuple[str, ...], suits: Any) -> Any:
        for own, other in operands(user := only_user(nodes[-1]), names):
            if own is nodes[-1] and suits(other):
                nodes.append(user)
                return other
        return None

    def is_root_of_channels(scale: Any) -> bool:
        is_root = isinstance(scale, int | float) and math.isclose(scale, math.sqrt(round(scale**2)))
        return is_root and are_equal([round(scale**2)], value.shape[1:2])

    if take(PRODUCTS, is_root_of_channels) is None:
        return None
    weight = take(PRODUCTS, lambda other: is_channel_vector(other, value))
    bias = take(SUMS, lambda other: is_channel_vector(other, value) or other == 0)
    call = NormCall(x, weight, bias if isinstance(bias, Node) else None, groups=1, eps=argument(node, 3, "eps", 1e-12))
    return call._replace(sample_axes=value.dim() - 2, subtract_mean=False, least_length=True), nodes
