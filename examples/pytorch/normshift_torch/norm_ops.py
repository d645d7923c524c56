"""Both norms as one pair of `torch.library` operators.

An operator cannot return None, so an absent result is a tensor with no elements. One with a gradient cannot change its
inputs either, so the running statistics come back as a new [2, C] tensor, for the module to copy.
"""

from typing import Any

import torch
from torch import Tensor

from .native import run_norm, statistic_dtype

Four = tuple[Tensor, Tensor, Tensor, Tensor]


def like(tensor: Tensor | None, otherwise: Tensor) -> Tensor:
    return otherwise.new_empty(0) if tensor is None else torch.empty_like(tensor)


def laid_out_as(x: Tensor, tensor: Tensor) -> Tensor:
    """A copy is faster than the path for mixed layouts."""
    same_order = tensor.stride() == x.stride() or (tensor.stride(1) == 1 and x.stride(1) == 1)
    return tensor if same_order else torch.empty_like(x).copy_(tensor)


def stack_running(x: Tensor, mean: Tensor | None, variance: Tensor | None) -> Tensor:
    if mean is None or variance is None:
        return x.new_empty(0, dtype=statistic_dtype(x))
    return torch.stack((mean, variance)).to(statistic_dtype(x))


def running_fields(running: Tensor) -> dict[str, Any]:
    return {"running_mean": running[0], "running_var": running[1]} if running.numel() else {}


def forward_outputs(x: Tensor, running_mean: Tensor | None, running_var: Tensor | None, groups: int) -> Four:
    mean = x.new_empty((x.shape[0], groups) if groups else x.shape[1], dtype=statistic_dtype(x))
    return torch.empty_like(x), mean, torch.empty_like(mean), stack_running(x, running_mean, running_var)


def backward_outputs(x: Tensor, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None) -> Four:
    return torch.empty_like(x), like(weight, x), like(bias, x), like(None if residual is None else x, x)


def gradient_fields(
    outputs: Four, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None
) -> dict[str, Any]:
    inputs = {"gamma": weight, "beta": bias, "residual": residual}
    wanted = zip(inputs.items(), outputs[1:], strict=True)
    return {"dx": outputs[0], **inputs, **{"d" + name: output for (name, given), output in wanted if given is not None}}


@torch.library.custom_op("normshift::norm", mutates_args=())
def norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    groups: int,
    frozen: bool,
    momentum: float,
    eps: float,
    activation: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Group norm, or batch norm if `groups` is 0. Returns y, mean, rstd and the running statistics."""
    y, mean, rstd, running = forward_outputs(x, running_mean, running_var, groups)
    name = "group_norm_forward" if groups else "batch_norm_inference" if frozen else "batch_norm_forward"
    fields = {"y": y, "gamma": weight, "beta": bias, "residual": residual, "mean": mean, "rstd": rstd}
    run_norm(name, x, activation, groups=groups, momentum=momentum, epsilon=eps, **fields, **running_fields(running))
    return y, mean, rstd, running


@torch.library.custom_op("normshift::norm_backward", mutates_args=())
def norm_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    groups: int,
    frozen: bool,
    activation: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the gradients of x, weight, bias and residual."""
    outputs = backward_outputs(x, weight, bias, residual)
    name = "group_norm_backward" if groups else "batch_norm_backward"
    fields = gradient_fields(outputs, weight, bias, residual)
    run_norm(
        name,
        x,
        activation,
        dy=laid_out_as(x, dy),
        mean=mean,
        rstd=rstd,
        groups=groups,
        frozen_statistics=frozen,
        **fields,
    )
    return outputs


def save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Four) -> None:
    ctx.save_for_backward(*inputs[:4], *output[1:3])
    ctx.settings = (inputs[6], inputs[7], inputs[10])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def only_needed(ctx: Any, gradients: Four) -> tuple[Tensor | None, ...]:
    padded = (*gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients)))
    return tuple(gradient if needed else None for gradient, needed in zip(padded, ctx.needs_input_grad, strict=True))


def differentiate(ctx: Any, dy: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    if dy is None:
        return (None,) * len(ctx.needs_input_grad)
    return only_needed(ctx, norm_backward(dy, *ctx.saved_tensors, *ctx.settings))


norm.register_fake(lambda x, weight, bias, residual, mean, var, groups, *_: forward_outputs(x, mean, var, groups))
norm_backward.register_fake(lambda dy, x, weight, bias, residual, *_: backward_outputs(x, weight, bias, residual))
norm.register_autograd(differentiate, setup_context=save_for_backward)
