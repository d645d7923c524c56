"""The mean of a norm's output over each plane, as squeeze-and-excitation takes it."""

import math
from typing import Any

import torch
from torch import Tensor

from .operators import LIBRARY, ops


class PlaneMean(torch.autograd.Function):
    """Divides its gradient before it expands it, where torch's mean divides afterwards and so writes it all out."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, known: Tensor | None) -> Tensor:
        ctx.shape, axes = y.shape, list(range(2, y.dim()))
        return y.mean(axes, keepdim=True) if known is None else known.view(*y.shape[:2], *[1] * len(axes)).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return (gradient / math.prod(ctx.shape[2:])).expand(ctx.shape), None


# `known` is what the norm has found, which has no gradient of its own.
LIBRARY.define("plane_mean(Tensor y, Tensor? known) -> Tensor")
LIBRARY.impl("plane_mean", PlaneMean.apply, "CompositeImplicitAutograd")
plane_mean = ops.plane_mean.default
