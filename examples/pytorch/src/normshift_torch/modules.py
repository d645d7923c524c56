"""The modules. Each norm derives from torch's own, so their state dicts are interchangeable."""

import re
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from . import functional, sync_ops, unfused  # noqa: F401 (sync_ops registers its operator)
from .capturing import is_capturing
from .functional import make_call, one_of, run
from .operators import ACTIVATIONS, EPSILON_MODES, NormCall, is_distributed
from .scripting import lend_forward
from .shift_ops import PATTERNS

# The functions with which torch, timm and others fold, freeze, synchronise or quantise a norm, by what they read of it.
REBUILDERS = {
    "running_var": re.compile(r"_?(fuse|fold|freeze|convert|revert)(_|$)"),
    "weight": re.compile(r"from_(float|reference)$"),
}


class FusedNorm(nn.Module):
    """`activation(norm(x) + residual)`. Keywords of `forward` are those of normshift_torch.functional."""

    activation = "identity"
    negative_slope = 0.01
    _replaced: Any  # The class of torch's whose forward this stands in for.

    def __init__(self, *args: Any, activation: str = "identity", negative_slope: float = 0.01, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.activation = one_of("activation", activation, ACTIVATIONS)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor, residual: Tensor | None = None, **fused: Any) -> Any:
        activation, slope = self._own_activation(), self.negative_slope
        if not fused and (self._is_patched() or (residual is None and self._leaves_it_to_the_rewrite(input))):
            call = NormCall(input, residual=residual, activation=activation, negative_slope=slope)
            return unfused.finish(self._replaced.forward(self, input), call)
        return self._normalise(input, activation=activation, negative_slope=slope, residual=residual, **fused)

    def _normalise(self, x: Tensor, **fused: Any) -> Tensor:
        raise NotImplementedError

    def _own_activation(self) -> str:
        """Hooks often keep a module's output under that name."""
        return self.activation if isinstance(self.activation, str) else "identity"

    def _is_patched(self) -> bool:
        return False

    def _leaves_it_to_the_rewrite(self, x: Tensor) -> bool:
        """That knows more spellings around torch's own norm than around ours, and Dynamo traces that one sooner."""
        return is_compiling() and is_capturing() and self._is_as_torchs(x)

    def _is_as_torchs(self, x: Tensor) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        """A tool that puts another module in this one's place would drop the activation. Only its reads show it."""
        if name in REBUILDERS and self._own_activation() != "identity" and not is_compiling():
            tool = sys._getframe(1).f_code.co_name
            if REBUILDERS[name].match(tool):
                ours = "use normshift_torch.SyncBatchNorm.convert_sync_batchnorm"
                remedy = ours if "sync" in tool else "give the activation a module of its own"
                raise TypeError(f"{tool} would drop this norm's fused {self.activation}: {remedy}")
        return super().__getattr__(name)

    def __prepare_scriptable__(self) -> Any:
        return lend_forward(self, self._replaced.forward, fuses=True)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self._own_activation()}"


class GroupNorm(FusedNorm, nn.GroupNorm):
    """Under autocast the output keeps the type of x, with float32 inside."""

    _replaced = nn.GroupNorm
    # The keywords of `group_norm` that the constructor was given.
    _statistics_settings: dict[str, Any] | None = None
    process_group: Any = None  # Whose processes each have a part of every sample.

    def __init__(
        self,
        *args: Any,
        sample_axes: int = 0,
        subtract_mean: bool = True,
        epsilon_mode: str = "added_to_variance",
        process_group: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.process_group = process_group
        settings = (sample_axes, subtract_mean, one_of("epsilon_mode", epsilon_mode, EPSILON_MODES))
        if settings != (0, True, "added_to_variance"):
            self._statistics_settings = dict(
                zip(("sample_axes", "subtract_mean", "epsilon_mode"), settings, strict=True)
            )

    def _normalise(self, x: Tensor, **fused: Any) -> Any:
        if self._statistics_settings:
            fused = {**self._statistics_settings, **fused}
        if self.process_group is not None:
            fused = {"process_group": self.process_group, **fused}
        return run(make_call(x, self.weight, self.bias, None, None, self.num_groups, False, 0.0, self.eps, **fused))

    def _is_as_torchs(self, x: Tensor) -> bool:
        return not (
            self._statistics_settings or self.process_group is not None or torch.is_autocast_enabled(x.device.type)
        )

    def __prepare_scriptable__(self) -> Any:
        if self.process_group is not None:
            raise NotImplementedError("torch.jit.script cannot synchronise processes")
        if self._statistics_settings:
            raise NotImplementedError(f"torch.jit.script has no group norm with {self._statistics_settings}: trace it")
        return super().__prepare_scriptable__()

    def extra_repr(self) -> str:
        return ", ".join(
            (super().extra_repr(), *(f"{name}={value}" for name, value in (self._statistics_settings or {}).items()))
        )


class InstanceNorm(FusedNorm, _InstanceNorm):
    """In place of InstanceNorm1d, 2d and 3d, for an input that has a batch."""

    _replaced = _InstanceNorm

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def _get_no_batch_dim(self) -> int:
        return -1

    def __prepare_scriptable__(self) -> Any:
        return lend_forward(self, _InstanceNorm._apply_instance_norm, fuses=True)

    def _normalise(self, x: Tensor, **fused: Any) -> Any:
        self._check_input_dim(x)
        if x.dim() == self._get_no_batch_dim():  # A converted module knows its rank.
            return self._normalise(x.unsqueeze(0), **fused).squeeze(0)
        own = self.training or not self.track_running_stats
        tensors = (self.running_mean, self.running_var, self.weight, self.bias)
        return functional.instance_norm(x, *tensors, own, self.momentum or 0.0, self.eps, **fused)


class BatchNorm(FusedNorm, _BatchNorm):
    """In place of BatchNorm1d, BatchNorm2d and BatchNorm3d."""

    _replaced = _BatchNorm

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
        return run(
            make_call(x, self.weight, self.bias, mean, variance, 0, frozen, momentum, self.eps, **fused), batches
        )

    def _is_as_torchs(self, x: Tensor) -> bool:
        return True


class SyncBatchNorm(BatchNorm):
    """Takes its training statistics over every process of the group. Their batches may differ in size, or be empty."""

    def __init__(self, *args: Any, process_group: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.process_group = process_group

    def _normalise(self, x: Tensor, **fused: Any) -> Any:
        if self.training and is_distributed():
            fused["process_group"] = dist.group.WORLD if self.process_group is None else self.process_group
        return BatchNorm._normalise(self, x, **fused)

    def _is_as_torchs(self, x: Tensor) -> bool:
        return False

    def __prepare_scriptable__(self) -> Any:
        raise NotImplementedError("torch.jit.script cannot synchronise processes")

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
