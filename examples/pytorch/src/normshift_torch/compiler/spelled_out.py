"""Norms that a model spells out in several operations, since torch has no call for them."""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ..operators import NormCall
from .effects import CASTS, first_input
from .nodes import PRODUCTS, SUMS, are_equal, argument, is_one, name_of, only_user, operands, value_of

RESHAPES = ("reshape", "view", "flatten", "unflatten")


class Match(NamedTuple):
    call: NormCall
    nodes: list[Node]
    length: Any = None


def is_reordering(node: Any, order: list[int]) -> bool:
    name, rank = name_of(node), len(order)
    if name not in ("permute", "transpose", "movedim", "moveaxis") or node.kwargs or value_of(node).dim() != rank:
        return False
    axes = node.args[1] if isinstance(node.args[1], tuple | list) else node.args[1:]
    if not all(isinstance(axis, int) for axis in axes):
        return False
    axes = [axis % rank for axis in axes]
    if name == "transpose":
        axes = [{axes[0]: axes[1], axes[1]: axes[0]}.get(axis, axis) for axis in range(rank)]
    elif name != "permute":
        rest = [axis for axis in range(rank) if axis != axes[0]]
        axes = [*rest[: axes[-1]], axes[0], *rest[axes[-1] :]] if isinstance(node.args[1], int) else []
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
        return Match(call._replace(x=swapped.args[0], sample_axes=1), [swapped, folded, node, unfolded, result])
    return None


def puts_channels_last(node: Any, rank: int) -> bool:
    return is_reordering(node, [0, *range(2, rank), 1])


def puts_channels_back(node: Any, rank: int) -> bool:
    return is_reordering(node, [0, rank - 1, *range(1, rank - 1)])


def take_operand(nodes: list[Node], names: tuple[str, ...], suits: Any) -> Any:
    """Adds the only user of the last node, if it is one of these operations and its other operand suits."""
    for own, other in operands(user := only_user(nodes[-1]), names):
        if own is nodes[-1] and suits(other):
            nodes.append(user)
            return other
    return None


def over_channels(node: Node) -> Match | None:
    """A layer norm or an RMS norm between permutations that put the channels last, and back."""
    moved, result, shape = source_of(node), only_user(node), argument(node, 1, "normalized_shape")
    rank = value_of(node).dim()
    if not (
        puts_channels_last(moved, rank)
        and puts_channels_back(result, rank)
        and isinstance(shape, tuple | list)
        and len(shape) == 1
    ):
        return None
    call = NormCall(moved.args[0], argument(node, 2, "weight"), groups=1, sample_axes=rank - 2)
    if name_of(node) == "layer_norm":
        call = call._replace(bias=argument(node, 3, "bias"), eps=argument(node, 4, "eps", 1e-5))
    else:
        call = call._replace(subtract_mean=False, eps=argument(node, 3, "eps"))
    return None if call.eps is None else Match(call, [moved, node, result])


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

    def is_root_of_channels(scale: Any) -> bool:
        is_root = isinstance(scale, int | float) and math.isclose(scale, math.sqrt(round(scale**2)))
        return is_root and are_equal([round(scale**2)], value.shape[1:2])

    def is_number(scale: Any) -> bool:
        """Dynamo makes a node of one that differs between two calls of the same code."""
        return isinstance(
            scale.meta.get("example_value") if isinstance(scale, Node) else scale, int | float | torch.SymFloat
        )

    length = take_operand(nodes, PRODUCTS, is_number)
    weight = take_operand(nodes, PRODUCTS, lambda other: is_channel_vector(other, value))
    if length is None or (weight is None and not is_root_of_channels(length)):
        return None
    bias = take_operand(nodes, SUMS, lambda other: is_channel_vector(other, value) or other == 0)
    call = NormCall(x, weight, bias if isinstance(bias, Node) else None, groups=1, eps=argument(node, 3, "eps", 1e-12))
    call = call._replace(sample_axes=value.dim() - 2, subtract_mean=False, least_length=True)
    return Match(call, nodes, None if is_root_of_channels(length) else length)


def is_widening(node: Any) -> bool:
    if name_of(node) not in CASTS or (source := value_of(first_input(node))) is None:
        return False
    value = value_of(node)
    return bool(
        source.is_floating_point()
        and value.device == source.device
        and value.dtype in (source.dtype, torch.promote_types(source.dtype, torch.float32))
    )


def read_mean_square(root: Node) -> tuple[Node, Any, Any, list[Node]] | None:
    """For the root of mean(x * x, keepdim=True) + eps: x, the mean's axes, eps, and the nodes from x on."""
    total = first_input(root)
    for mean, eps in operands(total, ("add",)):
        if name_of(mean) != "mean" or argument(mean, 2, "keepdim") is not True or not isinstance(eps, int | float):
            continue
        square = first_input(mean)
        exponent = argument(square, 1, "exponent") if name_of(square) == "pow" else None
        is_product = name_of(square) == "mul" and len(square.args) == 2 and square.args[0] is square.args[1]
        if name_of(square) == "square" or exponent == 2 or is_product:
            x, nodes = first_input(square), [square, mean, total, root]
            if is_widening(x):
                x, nodes = first_input(x), [x, *nodes]
            return x, argument(mean, 1, "dim"), eps, nodes
    return None


def over_mean_square(root: Node) -> Match | None:
    """x * rsqrt(mean(x * x) + eps) * gamma + beta over the channels, which may have been moved last, with any casts."""
    if (found := read_mean_square(root)) is None:
        return None
    x, axes, eps, nodes = found
    value, copies = value_of(x), [x, nodes[0]] if is_widening(nodes[0]) else [x]
    rank, axes = value.dim(), axes if isinstance(axes, tuple | list) else [axes]
    if len(axes) != 1 or not isinstance(axes[0], int) or rank < 3 or not value.is_floating_point():
        return None
    is_moved = axes[0] % rank == rank - 1 and puts_channels_last(x, rank)

    def take_cast() -> None:
        user = only_user(nodes[-1])
        is_cast = name_of(user) in CASTS and first_input(user) is nodes[-1] and value_of(user).device == value.device
        if is_cast and value_of(user).dtype == value.dtype:
            nodes.append(user)

    def is_parameter(other: Any) -> bool:
        if name_of(other) == "add" and value_of(other) is not None and not value_of(other).requires_grad:
            return False  # As 1 + scale, which a modulation takes without a launch of its own.
        if not is_moved:
            return is_channel_vector(other, value)
        vector = value_of(other)
        return (
            vector is not None
            and vector.is_floating_point()
            and vector.device == value.device
            and are_equal(vector.shape, value.shape[-1:])
        )

    take_cast()
    user = only_user(nodes[-1])
    if name_of(root) == "rsqrt":
        is_divided = take_operand(nodes, ("mul",), lambda other: other in copies) is not None
    else:
        is_divided = name_of(user) in ("truediv", "div") and not user.kwargs and user.args[0] in copies
        nodes.append(user)
    if not is_divided or not (is_moved or axes[0] % rank == 1):
        return None
    take_cast()
    weight = take_operand(nodes, PRODUCTS, is_parameter)
    bias = take_operand(nodes, SUMS, is_parameter)
    take_cast()
    if is_moved:
        if not puts_channels_back(only_user(nodes[-1]), rank):
            return None
        x, nodes = first_input(x), [x, *nodes, only_user(nodes[-1])]
    if value_of(nodes[-1]).dtype != value.dtype or not all(set(node.users) <= set(nodes) for node in nodes[:-1]):
        return None
    return Match(NormCall(x, weight, bias, groups=1, eps=eps, sample_axes=rank - 2, subtract_mean=False), nodes)
