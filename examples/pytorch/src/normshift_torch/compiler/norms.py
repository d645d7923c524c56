"""Finds the norms of a graph, and says which of them have kernels."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.nn import functional

from ..operators import NormCall, has_tail, suits_kernels, tensors_of
from . import spelled_out
from .effects import can_replace, is_our_call, is_plain
from .nodes import name_of, value_of


class Norm(NamedTuple):
    kind: str
    call: NormCall
    nodes: list[Node]  # The last gives its result.
    obstacle: str | None = None
    length: Any = None  # What a unit vector is multiplied by, unless that is known to be the root of its channels.


def group_norm(
    input: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5, cudnn_enabled: Any = None
) -> Norm:
    return Norm("group_norm", NormCall(input, weight, bias, groups=num_groups, eps=eps), [])


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Norm:
    call = NormCall(input, weight, bias, running_mean=running_mean, running_var=running_var)
    return Norm("batch_norm", call._replace(frozen=not training, momentum=momentum, eps=eps), [])


def builtin_batch_norm(
    input: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: Any,
    momentum: Any,
    eps: Any,
    cudnn_enabled: Any,
) -> Norm:
    return batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: Any = True,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Norm:
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)._replace(
            kind="instance_norm"
        )
    obstacle = None if running_mean is None and running_var is None else "it updates running statistics"
    return Norm("instance_norm", NormCall(input, weight, bias, groups=None, eps=eps), [], obstacle)


READERS: dict[Any, Callable[..., Norm]] = {
    functional.group_norm: group_norm,
    torch.group_norm: group_norm,
    functional.batch_norm: batch_norm,
    torch.batch_norm: builtin_batch_norm,
    functional.instance_norm: instance_norm,
}

SPELLED_OUT = {
    "layer_norm": ("layer_norm", spelled_out.over_channels),
    "rms_norm": ("rms_norm", spelled_out.over_channels),
    "normalize": ("rms_norm", spelled_out.scaled_unit_vectors),
    "rsqrt": ("rms_norm", spelled_out.over_mean_square),
    "sqrt": ("rms_norm", spelled_out.over_mean_square),
}


def as_norm(kind: str, match: spelled_out.Match | None) -> Norm | None:
    if match is None or not can_replace(set(match.nodes), match.call):
        return None
    return Norm(kind, match.call, match.nodes, length=match.length)


def read_norm(node: Node) -> Norm | None:
    """`groups` is None for one in each channel. A converted model's norms are ours already, but may fuse more."""
    if node.op == "call_function" and node.target in READERS:
        norm = READERS[node.target](*node.args, **node.kwargs)._replace(nodes=[node])
        by_frame = spelled_out.by_frame(norm.call, node) if norm.kind == "group_norm" else None
        return as_norm("group_norm by frame", by_frame) or norm
    if name_of(node) in SPELLED_OUT:
        kind, read = SPELLED_OUT[str(name_of(node))]
        return as_norm(kind, read(node))
    if is_our_call(node) and len(node.args) == len(NormCall._fields):
        used = [user for user in node.users if user.users]
        if len(used) == 1 and used[0].target is operator.getitem and used[0].args[1] == 0:
            call = NormCall._make(node.args)
            chosen = (
                call.skip,
                call.x2,
                call.scale_map,
                call.shift_map,
                call.upsample,
                call.then_shift,
                call.channels_last,
            )
            if call.return_sum or call.return_mean or has_tail(call) or any(chosen):
                return None  # Its author has chosen what it fuses.
            return Norm("batch_norm" if call.groups == 0 else "group_norm", call, [node, used[0]])
    return None


def missed_norm(node: Node) -> tuple[str, str] | None:
    """The kind of a norm that `read_norm` does not take, and why."""
    name = name_of(node)
    if name not in SPELLED_OUT or (name in ("rsqrt", "sqrt") and spelled_out.read_mean_square(node) is None):
        return None
    kind, read = SPELLED_OUT[name]
    if read(node) is not None:
        return kind, "what runs among its operations may change them or look at them"
    return kind, "it is no norm over the channels of (N, C, ...), or its parts have other users"


def reason_to_leave(norm: Norm) -> str | None:
    x = value_of(norm.call.x)
    tensors = [value_of(node) for node in tensors_of(norm.call) if node is not None]
    if not all(map(is_plain, tensors)):
        return "a tensor is a subclass"
    if not suits_kernels(x):
        return f"there is no kernel for a {x.dtype} tensor of rank {x.dim()} on {x.device.type}"
    return "eps is negative" if isinstance(norm.call.eps, int | float) and norm.call.eps < 0 else norm.obstacle
