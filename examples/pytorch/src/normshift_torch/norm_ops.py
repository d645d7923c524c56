"""normshift::norm and normshift::norm_backward, which take fewer arguments than the fused operators under them.

An absent result is a tensor with no elements, and the running statistics come back as a new [2, C] tensor.
"""

from typing import Any

import torch
from torch import Tensor

from . import unfused
from .functional import fusable_part, make_call
from .operators import INPUTS, NormCall, operator_for, ops

Four = tuple[Tensor, Tensor, Tensor, Tensor]


def forward(x: Tensor, weight: Any, bias: Any, residual: Any, mean: Any, variance: Any, *settings: Any) -> Four:
    dtype = torch.promote_types(x.dtype, torch.float32)
    tracks = mean is not None and variance is not None
    running: list[Any] = [own.detach().to(dtype, copy=True) if tracks else None for own in (mean, variance)]
    call = make_call(x, weight, bias, *running, *settings)._replace(residual=residual)
    part = fusable_part(call)
    y, statistics = operator_for(part)(*part, True)[:2]
    mean, rstd = (row.reshape((x.shape[0], call.groups) if call.groups else -1).clone() for row in statistics.detach())
    updated = torch.stack(running) if tracks else x.new_empty(0, dtype=dtype)
    return y if part is call else unfused.finish(y, call), mean, rstd, updated


def backward(
    dy: Tensor, x: Tensor, weight: Any, bias: Any, residual: Any, mean: Tensor, rstd: Tensor, *rest: Any
) -> Four:
    groups, frozen, activation = rest
    call = make_call(x, weight, bias, None, None, groups, frozen, 0.0, 0.0, activation, residual=residual)
    statistics = torch.stack((mean.flatten(), rstd.flatten()))
    part = fusable_part(call)
    if part is not call:
        dy = gradient_of_activation(dy, call, statistics)
    wanted = [tensor is not None for tensor in part[:INPUTS]]
    dx, dweight, dbias, dresidual = ops.fused_norm_backward(*part, dy, statistics, None, wanted, None, None)[:4]
    if part is not call and residual is not None:
        dresidual = dy.clone()
    dweight, dbias, dresidual = (dx.new_empty(0) if one is None else one for one in (dweight, dbias, dresidual))
    return dx, dweight, dbias, dresidual


def gradient_of_activation(dy: Tensor, call: NormCall, statistics: Tensor) -> Tensor:
    """For an activation that this build has no kernels for."""
    x = call.x
    mean, rstd = statistics.reshape(2, -1, call.groups or x.shape[1]).repeat_interleave(
        x.shape[1] // (call.groups or x.shape[1]), 2
    )
    z = unfused.from_definition(call._replace(frozen=True, activation="identity"), (mean, rstd))
    pull_back = torch.func.vjp(lambda z: unfused.finish(z, call._replace(residual=None)), z)[1]
    dz: Tensor = pull_back(dy.to(z.dtype))[0]
    return dz.to(x.dtype)


TENSORS = "Tensor x, Tensor? weight, Tensor? bias, Tensor? residual"
for name, arguments, function in (
    (
        "norm",
        f"{TENSORS}, Tensor? running_mean, Tensor? running_var, SymInt groups, bool frozen, float momentum, float eps",
        forward,
    ),
    ("norm_backward", f"Tensor dy, {TENSORS}, Tensor mean, Tensor rstd, SymInt groups, bool frozen", backward),
):
    unfused.LIBRARY.define(f"{name}({arguments}, str activation) -> (Tensor, Tensor, Tensor, Tensor)")
    unfused.LIBRARY.impl(name, function, "CompositeImplicitAutograd")
norm, norm_backward = ops.norm.default, ops.norm_backward.default
