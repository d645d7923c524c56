"""The modules. Each norm derives from torch's own, so their state dicts are interchangeable."""

import sys
from functools import cached_property
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from . import functional
from .functional import make_call, one_of, run
from .operators import ACTIVATIONS, EPSILON_MODES, NormCall, is_distributed
from .shift_ops import PATTERNS
from .sync_ops import synchronised_norm


class FusedNorm(nn.Module):
    """`activation(norm(x) + residual)`. Keywords of `forward` are those of normshift_torch.functional."""

    activation = "identity"
    negative_slope = 0.01

    def __init__(self, *args: Any, activation: str = "identity", negative_slope: float = 0.01, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.activation = one_of("activation", activation, ACTIVATIONS)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor, residual: Tensor | None = None, **fused: Any) -> Any:
        return self._normalise(
            input, activation=self.activation, negative_slope=self.negative_slope, residual=residual, **fused
        )

    def _normalise(self, x: Tensor, **fused: Any) -> Tensor:
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self.activation}"


class GroupNorm(FusedNorm, nn.GroupNorm):
    """Under autocast the output keeps the type of x, with float32 inside."""

    # The keywords of `group_norm` that the constructor was given.
    _statistics_settings: dict[str, Any] | None = None

    def __init__(
        self,
        *args: Any,
        sample_axes: int = 0,
        subtract_mean: bool = True,
        epsilon_mode: str = "added_to_variance",
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        settings = (sample_axes, subtract_mean, one_of("epsilon_mode", epsilon_mode, EPSILON_MODES))
        if settings != (0, True, "added_to_variance"):
            self._statistics_settings = dict(
                zip(("sample_axes", "subtract_mean", "epsilon_mode"), settings, strict=True)
            )

    def _normalise(self, x: Tensor, **fused: Any) -> Any:
        if self._statistics_settings:
            fused = {**self._statistics_settings, **fused}
        return run(make_call(x, self.weight, self.bias, None, None, self.num_groups, False, 0.0, self.eps, **fused))

    def extra_repr(self) -> str:
        return ", ".join(
            (super().extra_repr(), *(f"{name}={value}" for name, value in (self._statistics_settings or {}).items()))
        )


class InstanceNorm(FusedNorm, _InstanceNorm):
    """In place of InstanceNorm1d, 2d and 3d, for an input that has a batch."""

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def _get_no_batch_dim(self) -> int:
        return -1

    def _normalise(self, x: Tensor, **fused: Any) -> Tensor:
        self._check_input_dim(x)
        if x.dim() == self._get_no_batch_dim():  # A converted module knows its rank.
            return self._normalise(x.unsqueeze(0), **fused).squeeze(0)
        own = self.training or not self.track_running_stats
        tensors = (self.running_mean, self.running_var, self.weight, self.bias)
        return functional.instance_norm(x, *tensors, own, self.momentum or 0.0, self.eps, **fused)


class BatchNorm(FusedNorm, _BatchNorm):
    """In place of BatchNorm1d, BatchNorm2d and BatchNorm3d."""

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def _normalise(self, x: Tensor, **fused: Any) -> Any:
        self._check_input_dim(x)
        momentum, batches, mean, variance = self.momentum, None, None, None
        if self.track_running_stats or not self.training:
            mean, variance = self.running_mean, self.running_var
            batches = self.num_batches_tracked if self.training else None
        if momentum is None:
            momentum = 0.0 if batches is None else 1 / (float(batches) + 1)
        frozen = not (self.training or (mean is None and variance is None))
        return self._run(
            make_call(x, self.weight, self.bias, mean, variance, 0, frozen, momentum, self.eps, **fused), batches
        )

    def _run(self, call: NormCall, batches: Tensor | None) -> Any:
        return run(call, batches)

    @cached_property
    def qconfig(self) -> Any:
        """torch's and timm's converters would drop the activation in silence. They show only by asking for this."""
        asker = sys._getframe(2).f_code.co_name  # Past cached_property's own frame.
        if asker == "convert_sync_batchnorm" and self.activation != "identity":
            ours = "normshift_torch.SyncBatchNorm.convert_sync_batchnorm"
            raise TypeError(f"this converter would drop the fused {self.activation}: use {ours}")
        raise AttributeError("qconfig")


class SyncBatchNorm(BatchNorm):
    """Takes its training statistics over every process of the group. Their batches may differ in size, or be empty."""

    def __init__(self, *args: Any, process_group: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.process_group = process_group

    def _run(self, call: NormCall, batches: Tensor | None) -> Any:
        if not (self.training and is_distributed() and dist.get_world_size(self.process_group) > 1):
            return run(call, batches)
        if batches is not None:
            batches.add_(1)
        return synchronised_norm(call, self.process_group)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Makes every batch norm of the model a synchronised one, in place, and keeps fused activations."""
        from .conversion import synchronise

        return synchronise(module, process_group)


class Shift(nn.Module):
    """`size` is the kernel size of "shiftnet", the shift size of "axial", and the divisor of the other patterns."""

    def __init__(self, size: int = 3, dilation: int = 1, pattern: str = "shiftnet", axis: int = 0) -> None:
        super().__init__()
        self.settings = (one_of("pattern", pattern, PATTERNS), size, dilation, axis)

    def forward(self, input: Tensor) -> Tensor:
        return functional.shift(input, *self.settings)

    def extra_repr(self) -> str:
        return "pattern={}, size={}, dilation={}, axis={}".format(*self.settings)
