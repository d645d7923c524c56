"""Both norms on plain tensors, with no autograd. `groups` is 0 for batch norm."""

import torch
from torch import Tensor

from .native import run_norm, statistic_dtype

Gradients = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]


def laid_out_as(x: Tensor, tensor: Tensor) -> Tensor:
    """A copy is faster than the path for mixed layouts."""
    same_order = tensor.stride() == x.stride() or (tensor.stride(1) == 1 and x.stride(1) == 1)
    return tensor if same_order else torch.empty_like(x).copy_(tensor)


def forward_outputs(x: Tensor, groups: int) -> tuple[Tensor, Tensor, Tensor]:
    mean = x.new_empty((x.shape[0], groups) if groups else x.shape[1], dtype=statistic_dtype(x))
    return torch.empty_like(x), mean, torch.empty_like(mean)


def backward_outputs(x: Tensor, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None) -> Gradients:
    return (
        torch.empty_like(x),
        None if weight is None else torch.empty_like(weight),
        None if bias is None else torch.empty_like(bias),
        None if residual is None else torch.empty_like(x),
    )


def gradient_fields(
    outputs: Gradients, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None
) -> dict[str, Tensor | None]:
    names = ("dx", "dgamma", "dbeta", "dresidual", "gamma", "beta", "residual")
    return dict(zip(names, (*outputs, weight, bias, residual), strict=True))


def run_forward(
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
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns y, mean and rstd. Unless `frozen`, it updates the running statistics in place."""
    y, mean, rstd = forward_outputs(x, groups)
    name = "group_norm_forward" if groups else "batch_norm_inference" if frozen else "batch_norm_forward"
    tensors = {"y": y, "gamma": weight, "beta": bias, "residual": residual, "mean": mean, "rstd": rstd}
    tensors.update(running_mean=running_mean, running_var=running_var)
    run_norm(name, x, activation, tensors, groups=groups, momentum=momentum, epsilon=eps)
    return y, mean, rstd


def run_backward(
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
) -> Gradients:
    """Returns the gradients of x, weight, bias and residual."""
    outputs = backward_outputs(x, weight, bias, residual)
    tensors = gradient_fields(outputs, weight, bias, residual)
    tensors.update(dy=laid_out_as(x, dy), mean=mean, rstd=rstd)
    name = "group_norm_backward" if groups else "batch_norm_backward"
    run_norm(name, x, activation, tensors, groups=groups, frozen_statistics=frozen)
    return outputs
