"""Loads the operators that csrc/ registers, and says which calls they can take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad

from . import _operators  # type: ignore[attr-defined]

run_eagerly = _operators.run_eagerly
LIBRARY: torch.library.Library = torch.library.Library("normshift", "FRAGMENT")  # For those that Python implements.
ops: Any = torch.ops.normshift
fused_norm, fused_norm_update = ops.fused_norm.default, ops.fused_norm_update.default
synchronised_norm = ops.synchronised_norm.default

ACTIVATIONS = ("identity", "relu", "leaky_relu", "relu6", "silu", "gelu", "gelu_tanh", "hardswish", "mish")
PADDING_MODES = ("zeros", "replicate", "reflect")
EPSILON_MODES = ("added_to_variance", "least_length")
DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
FP8_LIMITS = {torch.float8_e4m3fn: 448.0, torch.float8_e5m2: 57344.0}
DEVICES = {"cuda"}
PLAIN_TYPES = (Tensor, nn.Parameter)


@dataclass(slots=True)
class Options:
    """The library's options, for every call. A compiled graph keeps those that it was compiled with."""

    allow_grid_barrier: bool = True
    reserved_sms: int = 0
    batch_invariant: bool = False
    constant_shapes: bool | None = None  # None is for graphs that were compiled for static shapes.
    fuses_blocks: bool = True  # Otherwise a converted model runs its norms one by one.

    def as_arguments(self, is_static: bool = False) -> tuple[bool, int, bool, bool]:
        is_constant = is_static if self.constant_shapes is None else self.constant_shapes
        return self.allow_grid_barrier is not False, self.reserved_sms, self.batch_invariant, is_constant


options = Options()


class NormCall(NamedTuple):
    """What every norm operator takes first. The graph rewrite fills it with nodes in place of tensors."""

    x: Any
    weight: Any = None
    bias: Any = None
    residual: Any = None
    input_bias: Any = None  # These three are group norm's, [samples, C] or [1, C].
    scale: Any = None
    shift: Any = None
    running_mean: Any = None
    running_var: Any = None
    skip: Any = None
    groups: Any = 0  # 0 for batch norm.
    frozen: bool = False  # Normalise with the running statistics.
    momentum: Any = 0.0
    eps: Any = 1e-5
    activation: str = "identity"
    negative_slope: float = 0.01
    residual_after_activation: bool = False
    return_sum: bool = False
    sample_axes: int = 0
    subtract_mean: bool = True
    least_length: bool = False
    pad: Any = None  # As in F.pad.
    padding_mode: str = "zeros"
    allow_grid_barrier: bool = True
    reserved_sms: int = 0
    batch_invariant: bool = False
    constant_shapes: bool = False
    x2: Any = None
    scale_map: Any = None
    shift_map: Any = None
    amax: Any = None
    cache: Any = None
    device_scale: Any = None  # An `out_scale` that is a tensor.
    scale_map_plus_one: bool = False
    return_cache: int = 0  # Its frames.
    out_dtype: Any = None
    out_scale: float = 1.0
    normalise: bool = True
    channels_last: bool = False  # For y, whatever the layout of x.
    return_mean: bool = False
    upsample: Any = None  # A factor for each spatial axis,
    upsampled: int = 1  # and a bit for each of `UPSAMPLED` that it applies to.
    then_shift: Any = None  # The number of a pattern, its size, its dilation and its axis.
    process_group: str = ""  # Its name.
    place_in_group: Any = None  # This process's rank, and the size of the group.


# The fields that have gradients of their own, in the order in which backward returns those.
INPUTS = ("x", "weight", "bias", "residual", "input_bias", "scale", "shift", "x2", "scale_map", "shift_map")
TENSORS = (*INPUTS, "running_mean", "running_var", "skip", "amax", "cache", "device_scale")
UPSAMPLED = ("x", "skip", "residual", "scale_map", "shift_map")
OPTIONS = ("allow_grid_barrier", "reserved_sms", "batch_invariant", "constant_shapes")


def tensors_of(call: NormCall) -> tuple[Any, ...]:
    return tuple(getattr(call, name) for name in TENSORS)


def with_inputs(call: NormCall, change: Callable[[Any], Any]) -> NormCall:
    return call._replace(**{name: change(getattr(call, name)) for name in INPUTS if getattr(call, name) is not None})


def has_plain_statistics(call: NormCall) -> bool:
    return call.sample_axes == 0 and call.subtract_mean and not call.least_length


def has_tail(call: NormCall) -> bool:
    """Whether anything comes after the activation and the residual."""
    return not (call.pad is None and call.cache is None and call.return_cache == 0 and call.out_dtype is None)


def without_tail(call: NormCall) -> NormCall:
    return call._replace(
        pad=None, cache=None, return_cache=0, out_dtype=None, out_scale=1.0, device_scale=None, amax=None
    )


def is_upsampled(call: NormCall, name: str) -> bool:
    return call.upsample is not None and call.upsampled >> UPSAMPLED.index(name) & 1 == 1


def needs_gradient(call: NormCall) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors_of(call))


def fuses_tail(call: NormCall, x: Tensor, is_trained: bool) -> bool:
    pad = call.pad or ()
    if len(pad) % 2 or len(pad) > 2 * (x.dim() - 2) or not all(type(each) is int and each >= 0 for each in pad):
        return False
    has_caches = call.cache is not None or call.return_cache != 0
    if has_caches and (call.groups == 0 or call.out_dtype is not None):
        return False
    if call.out_dtype is not None and (x.dtype not in DTYPES[:3] or call.out_dtype not in (*DTYPES[:3], *FP8_LIMITS)):
        return False
    is_quantised = call.out_dtype in FP8_LIMITS or call.out_scale != 1 or call.device_scale is not None
    folds_a_join = call.x2 is not None and call.pad is not None and call.padding_mode != "zeros"
    return not (is_trained and (has_caches or is_quantised or folds_a_join))


def fuses_shift(call: NormCall, x: Tensor) -> bool:
    others = (
        call.residual,
        call.input_bias,
        call.scale,
        call.shift,
        call.skip,
        call.x2,
        call.scale_map,
        call.shift_map,
    )
    is_plain = (
        has_plain_statistics(call) and call.normalise and not (has_tail(call) or call.return_sum or call.return_mean)
    )
    return is_plain and x.dim() > 2 and all(other is None for other in (*others, call.upsample, call.place_in_group))


def fuses_plane_mean(call: NormCall, x: Tensor) -> bool:
    """A batch norm in training would take a launch more for it, which costs more than reading y again."""
    has_planes = x.dim() > 2 + call.sample_axes and x.numel() > 0
    return bool(has_planes and (call.groups or call.frozen) and not has_tail(call) and call.place_in_group is None)


def fuses_upsampling(call: NormCall, x: Tensor) -> bool:
    """Of the kernels that take samples along several axes, only that by pixel lets those repeat."""
    is_by_pixel = call.sample_axes == x.dim() - 2 and call.groups == 1 and call.normalise and 1 < x.shape[1] <= 1024
    repeats_samples = any(factor > 1 for factor in call.upsample[: call.sample_axes])
    are_powers = all(factor > 0 and factor & (factor - 1) == 0 for factor in call.upsample)
    return are_powers and call.x2 is None and call.place_in_group is None and (is_by_pixel or not repeats_samples)


def operator_for(call: NormCall) -> Any:
    if call.place_in_group is not None:
        return synchronised_norm
    writes_nothing = (call.frozen or call.running_mean is None) and call.amax is None
    return fused_norm if writes_nothing else fused_norm_update


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def suits_kernels(x: Tensor) -> bool:
    return (
        x.device.type in DEVICES
        and x.dtype in DTYPES
        and x.layout == torch.strided
        and not x.is_nested
        and 2 <= x.dim() <= 5
    )


def is_ordinary(tensor: Any) -> bool:
    """No subclass. torch.export runs a model on fake tensors, and so does ONNX, which has none of our operators."""
    return type(tensor) in PLAIN_TYPES or (
        type(tensor) is FakeTensor and torch.compiler.is_exporting() and not torch.onnx.is_in_onnx_export()
    )


def has_kernel(x: Tensor, *others: Tensor | None) -> bool:
    """Not for tensor subclasses, nor under a tracer or a transform other than torch.compile and torch.export."""
    if not is_ordinary(x) or not suits_kernels(x):
        return False
    for other in others:
        if other is not None and not is_ordinary(other):
            return False
    is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return not (is_traced or torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)
