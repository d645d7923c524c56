"""Both norms as one pair of `torch.library` operators.

An operator cannot return None, so an absent result is a tensor with no elements. One with a gradient cannot change its
inputs either, so the running statistics come back as a new [2, C] tensor, for the module to copy.
"""

from typing import Any

import torch
from torch import Tensor

from .native import statistic_dtype
from .norm_calls import Gradients, backward_outputs, forward_outputs, run_backward, run_forward

Four = tuple[Tensor, Tensor, Tensor, Tensor]


def without_none(gradients: Gradients) -> Four:
    dx, *others = gradients
    dweight, dbias, dresidual = (dx.new_empty(0) if gradient is None else gradient for gradient in others)
    return dx, dweight, dbias, dresidual


def stack_running(x: Tensor, mean: Tensor | None, variance: Tensor | None) -> Tensor:
    if mean is None or variance is None:
        return x.new_empty(0, dtype=statistic_dtype(x))
    return torch.stack((mean, variance)).to(statistic_dtype(x))


def unstack_running(running: Tensor) -> tuple[Tensor | None, Tensor | None]:
    return (running[0], running[1]) if running.numel() else (None, None)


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
    running = stack_running(x, running_mean, running_var)
    inputs = (x, weight, bias, residual, *unstack_running(running), groups, frozen, momentum, eps, activation)
    return *run_forward(*inputs), running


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
    return without_none(run_backward(dy, x, weight, bias, residual, mean, rstd, groups, frozen, activation))


def save_for_backward(ctx: Any, inputs: tuple[Any, ...], mean: Tensor, rstd: Tensor) -> None:
    """Keeps what `norm_backward` takes after dy."""
    ctx.save_for_backward(*inputs[:4], mean, rstd)
    ctx.settings = (inputs[6], inputs[7], inputs[10])


def set_up_context(ctx: Any, inputs: tuple[Any, ...], output: Four) -> None:
    save_for_backward(ctx, inputs, *output[1:3])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def only_needed(ctx: Any, gradients: Gradients) -> tuple[Tensor | None, ...]:
    padded = (*gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients)))
    return tuple(gradient if needed else None for gradient, needed in zip(padded, ctx.needs_input_grad, strict=True))


def differentiate(ctx: Any, dy: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    if dy is None:
        return (None,) * len(ctx.needs_input_grad)
    return only_needed(ctx, norm_backward(dy, *ctx.saved_tensors, *ctx.settings))


norm.register_fake(
    lambda x, weight, bias, residual, mean, var, groups, *_: (*forward_outputs(x, groups), stack_running(x, mean, var))
)
norm_backward.register_fake(
    lambda dy, x, weight, bias, residual, *_: without_none(backward_outputs(x, weight, bias, residual))
)
norm.register_autograd(differentiate, setup_context=set_up_context)
