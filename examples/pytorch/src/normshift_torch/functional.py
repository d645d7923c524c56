"""torch.nn.functional's norms, with the same arguments and then the keywords of `make_call` for what can be fused:

    activation(norm(input) + residual), or with residual_after_activation, activation(norm(input)) + residual

Whatever has no kernel goes to torch's own operators.
"""

from typing import Any

from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import functional

from . import unfused
from .operators import ACTIVATIONS, BUILT, NormCall, has_kernel, operator_for, options, run_eagerly
from .shift_ops import apply_shift as shift

__all__ = ["batch_norm", "group_norm", "instance_norm", "shift"]


def make_call(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    groups: int,
    frozen: bool,
    momentum: float,
    eps: float,
    activation: str = "identity",
    negative_slope: float = 0.01,
    residual: Tensor | None = None,
    residual_after_activation: bool = False,
    input_bias: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
) -> NormCall:
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation ({activation!r}) must be one of {', '.join(ACTIVATIONS)}")
    if groups == 0 and not (input_bias is None and scale is None and shift is None):
        raise ValueError("only group norm takes input_bias, scale and shift")
    tensors = (x, weight, bias, residual, input_bias, scale, shift, running_mean, running_var)
    settings = (groups, frozen, momentum, eps, activation, negative_slope, residual_after_activation)
    return NormCall(*tensors, *settings, *options.as_arguments())


def fusable_part(call: NormCall) -> NormCall:
    """The call itself, or the bare norm if torch has to apply the residual and the activation."""
    x, residual = call.x, call.residual
    alike = residual is None or (
        residual.dtype == x.dtype and residual.shape == x.shape and residual.device == x.device
    )
    return (
        call if alike and (x.dtype, call.activation) in BUILT else call._replace(residual=None, activation="identity")
    )


def run(call: NormCall, batches: Tensor | None = None) -> Tensor:
    """Also adds 1 to `batches`, a batch norm's count of them."""
    y: Tensor | None = None if is_compiling() else run_eagerly(call, batches)
    if y is not None:
        return y
    if batches is not None:
        batches.add_(1)
    if not has_kernel(*call[:9]) or call.eps < 0:
        return unfused.by_torch(call)
    part = fusable_part(call)
    fused: Tensor = operator_for(part)(*part)[0]
    return fused if part is call else unfused.finish(fused, call)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    **fused: Any,
) -> Tensor:
    """Also fuses norm(input + input_bias) * (1 + scale) + shift, for [N, C] or [1, C] tensors of the input's type."""
    if num_groups == 0:
        raise ValueError("num_groups must be at least 1")
    return run(make_call(input, weight, bias, None, None, num_groups, False, 0.0, eps, **fused))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    **fused: Any,
) -> Tensor:
    return run(make_call(input, weight, bias, running_mean, running_var, 0, not training, momentum, eps, **fused))


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    **fused: Any,
) -> Tensor:
    """Group norm with a group for each channel, or batch norm's inference. torch updates running statistics."""
    if has_kernel(input, weight, bias, running_mean, running_var, fused.get("residual")) and input.shape[1] > 0:
        if not use_input_stats:
            return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps, **fused)
        if running_mean is None and running_var is None:
            return group_norm(input, input.shape[1], weight, bias, eps, **fused)
    call = make_call(input, weight, bias, None, None, 1, False, momentum, eps, **fused)
    x = unfused.biased_input(call)
    z = functional.instance_norm(x, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)
    return unfused.finish(unfused.modulate(z, call), call)
