"""The modules. Each norm derives from torch's own, so their state dicts are interchangeable."""

from typing import Any

import normshift_ctypes as c
import torch
import torch.distributed as dist
from torch import Tensor, nn

from .eager_norm import can_skip_dispatcher, eager_norm
from .norm_ops import norm
from .shift_ops import shift
from .sync_ops import synchronised_norm

# x, weight, bias, residual, running mean and running variance.
NormTensors = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None, Tensor | None]


def one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"{name} ({value!r}) must be one of {', '.join(choices)}")
    return value


class GroupNorm(nn.GroupNorm):
    """`activation(group_norm(x) + residual)`. Under autocast the output keeps the type of x, with float32 inside."""

    def __init__(self, *args: Any, activation: str = "identity", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.activation = one_of("activation", activation, c.ACTIVATIONS)

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        inputs = (input, self.weight, self.bias, residual, None, None, self.num_groups, False, 0.0, self.eps)
        y: Tensor = (
            eager_norm(*inputs, self.activation) if can_skip_dispatcher(input) else norm(*inputs, self.activation)[0]
        )
        return y

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self.activation}"


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """`activation(batch_norm(x) + residual)`, in place of BatchNorm1d, BatchNorm2d and BatchNorm3d."""

    def __init__(self, *args: Any, activation: str = "identity", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.activation = one_of("activation", activation, c.ACTIVATIONS)

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        updates = self.training and self.track_running_stats
        frozen = not self.training and self.running_mean is not None
        momentum = self.momentum or 0.0
        if updates and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                momentum = 1 / float(self.num_batches_tracked)

        running = (self.running_mean, self.running_var) if updates or frozen else (None, None)
        y, updated = self._normalise((input, self.weight, self.bias, residual, *running), frozen, momentum)
        if updates and updated is not None and self.running_mean is not None and self.running_var is not None:
            torch._foreach_copy_([self.running_mean, self.running_var], updated.unbind())
        return y

    def _normalise(self, tensors: NormTensors, frozen: bool, momentum: float) -> tuple[Tensor, Tensor | None]:
        """Returns y, and the new running statistics unless they were updated in place."""
        if can_skip_dispatcher(tensors[0], *tensors[4:]):
            return eager_norm(*tensors, 0, frozen, momentum, self.eps, self.activation), None
        y, _, _, updated = norm(*tensors, 0, frozen, momentum, self.eps, self.activation)
        return y, updated

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self.activation}"  # type: ignore[no-untyped-call]


class SyncBatchNorm(BatchNorm):
    """Takes its training statistics over every process of the group. Their batches may differ in size, or be empty."""

    def __init__(self, *args: Any, process_group: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.process_group = process_group

    def _normalise(self, tensors: NormTensors, frozen: bool, momentum: float) -> tuple[Tensor, Tensor | None]:
        if self.training and dist.is_available() and dist.is_initialized():
            y, updated = synchronised_norm(*tensors, momentum, self.eps, self.activation, self.process_group)
            return y, updated
        return super()._normalise(tensors, frozen, momentum)


class Shift(nn.Module):
    """`size` is the kernel size of "shiftnet", the shift size of "axial", and the divisor of the other patterns."""

    def __init__(self, size: int = 3, dilation: int = 1, pattern: str = "shiftnet", axis: int = 0) -> None:
        super().__init__()
        self.settings = (one_of("pattern", pattern, c.PATTERNS), size, dilation, axis)

    def forward(self, input: Tensor) -> Tensor:
        y: Tensor = shift(input, *self.settings, False)
        return y

    def extra_repr(self) -> str:
        return "pattern={}, size={}, dilation={}, axis={}".format(*self.settings)
