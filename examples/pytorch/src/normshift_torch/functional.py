"""torch.nn.functional's norms, with the same arguments and then the keywords of `make_call` for what can be fused:

    pad(activation(norm(input) * scale_map + shift_map + residual))

Whatever has no kernel goes to torch's own operators.
"""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import functional

from . import unfused
from .operators import (
    ACTIVATIONS,
    EPSILON_MODES,
    PADDING_MODES,
    UPSAMPLED,
    NormCall,
    fuses_plane_mean,
    fuses_shift,
    fuses_tail,
    fuses_upsampling,
    has_kernel,
    has_tail,
    is_upsampled,
    needs_gradient,
    operator_for,
    ops,
    options,
    run_eagerly,
    tensors_of,
    without_tail,
)
from .plane_means import plane_mean
from .shift_ops import PATTERNS
from .shift_ops import apply_shift as shift

__all__ = ["batch_norm", "fork", "group_norm", "instance_norm", "shift", "without_norm"]


def one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"{name} ({value!r}) must be one of {', '.join(choices)}")
    return value


# The keywords that only group norm takes, with the values that leave them out.
OF_GROUP_NORM: dict[str, Any] = {
    name: NormCall._field_defaults[name]
    for name in (
        "input_bias",
        "scale",
        "shift",
        "x2",
        "skip",
        "return_sum",
        "sample_axes",
        "subtract_mean",
        "least_length",
    )
}


def shift_settings(pattern: str, size: int = 3, dilation: int = 1, axis: int = 0) -> list[int]:
    return [PATTERNS.index(one_of("pattern", pattern, PATTERNS)), size, dilation, axis]


def as_fields(fused: dict[str, Any]) -> dict[str, Any]:
    """Those keywords that a `NormCall` has in another form."""
    if "epsilon_mode" in fused:
        fused["least_length"] = one_of("epsilon_mode", fused.pop("epsilon_mode"), EPSILON_MODES) == "least_length"
    one_of("padding_mode", fused.get("padding_mode", "zeros"), PADDING_MODES)
    if "out_scale" in fused:
        scale = fused.pop("out_scale")
        fused.update({"out_scale": float(scale)} if isinstance(scale, int | float) else {"device_scale": scale})
    if "upsampled" in fused:
        names = {one_of("upsampled", name, ("input", *UPSAMPLED[1:])) for name in fused["upsampled"]}
        fused["upsampled"] = sum(1 << bit for bit, name in enumerate(("input", *UPSAMPLED[1:])) if name in names)
    if fused.get("then_shift") is not None:
        fused["then_shift"] = shift_settings(*fused["then_shift"])
    if (group := fused.pop("process_group", None)) is not None and (size := dist.get_world_size(group)) > 1:
        fused.update(process_group=group.group_name, place_in_group=[dist.get_rank(group), size])
    return fused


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
    **fused: Any,
) -> NormCall:
    """The other keywords are in docs/pytorch.md. Most calls have none, and are spared their checks."""
    grid, reserved, invariant, constant = options.as_arguments()
    call = NormCall(
        x,
        weight,
        bias,
        residual,
        running_mean=running_mean,
        running_var=running_var,
        groups=groups,
        frozen=frozen,
        momentum=momentum,
        eps=eps,
        activation=one_of("activation", activation, ACTIVATIONS),
        negative_slope=negative_slope,
        allow_grid_barrier=grid,
        reserved_sms=reserved,
        batch_invariant=invariant,
        constant_shapes=constant,
        **(as_fields(fused) if fused else fused),
    )
    if not fused:
        return call
    for name, usual in OF_GROUP_NORM.items():
        value = getattr(call, name)
        if groups == 0 and (value is not None if usual is None else value != usual):
            raise ValueError(f"only group norm takes {'epsilon_mode' if name == 'least_length' else name}")
    if call.out_dtype is None and (call.out_scale != 1 or call.device_scale is not None or call.amax is not None):
        raise ValueError("out_scale and amax need an out_dtype")
    if not call.normalise or call.frozen or (groups != 0 and call.sample_axes == x.dim() - 2):
        call = call._replace(process_group="", place_in_group=None)  # No statistic reaches another process.
    if call.channels_last and x.dim() not in (4, 5):
        raise ValueError("channels_last needs an input of rank 4 or 5")
    if call.return_mean and (call.sample_axes != 0 or x.dim() < 3):
        raise ValueError("return_mean needs spatial axes, and cannot be combined with sample_axes")
    return call


def is_like(tensor: Tensor | None, x: Tensor) -> bool:
    return tensor is None or (tensor.dtype == x.dtype and tensor.device == x.device)


def fits(call: NormCall, name: str, may_broadcast: bool = True) -> bool:
    """Whether this input has the type and the shape of x and x2 together."""
    if (tensor := getattr(call, name)) is None:
        return True
    shape, own = shape_of(call, "x"), shape_of(call, name)
    if call.x2 is not None:
        shape[1] += call.x2.shape[1]
    may_broadcast = may_broadcast and not is_upsampled(call, name)
    return is_like(tensor, call.x) and (list(torch.broadcast_shapes(shape, own)) if may_broadcast else own) == shape


def shape_of(call: NormCall, name: str) -> list[int]:
    shape = list(getattr(call, name).shape)
    for axis, factor in enumerate(call.upsample[: len(shape) - 2] if is_upsampled(call, name) else ()):
        shape[2 + axis] *= factor
    return shape


def fuses_head(call: NormCall) -> bool:
    if call.x2 is None:
        return fits(call, "skip")
    return call.skip is None and is_like(call.x2, call.x) and call.x.numel() > 0 and call.x2.numel() > 0


def fuses_finish(call: NormCall) -> bool:
    return fits(call, "residual", may_broadcast=False) and fits(call, "scale_map") and fits(call, "shift_map")


class Outputs(NamedTuple):
    y: Tensor
    total: Tensor | None = None
    next_cache: Tensor | None = None
    mean: Tensor | None = None


def outputs_of(call: NormCall) -> Outputs:
    """What the kernels cannot take at either end of the call is left to torch."""
    # torch says which epsilon is too small: its batch norm refuses 0.
    is_fused = has_kernel(*tensors_of(call)) and (call.eps >= 0 if call.groups else call.eps > 0)
    is_trained = needs_gradient(call)
    starts, finishes = is_fused and fuses_head(call), is_fused and fuses_finish(call)
    ends = finishes and is_like(call.cache, call.x) and fuses_tail(call, call.x, is_trained)

    if call.upsample is not None and not (starts and ends and not is_trained and fuses_upsampling(call, call.x)):
        return outputs_of(unfused.with_whole_inputs(call))
    if call.then_shift is not None and not (is_fused and fuses_shift(call, call.x)):
        return shifted(outputs_of(call._replace(then_shift=None)), call)
    if (call.x2 is not None or call.skip is not None or call.return_sum) and not starts:
        whole = unfused.biased_input(call)
        rest = call._replace(x=whole, x2=None, skip=None, input_bias=None, return_sum=False)
        return outputs_of(rest)._replace(total=whole)
    if (has_tail(call) and not ends) or (call.return_mean and not (finishes and fuses_plane_mean(call, call.x))):
        return with_tail(outputs_of(without_tail(call)._replace(return_mean=False)), call)
    if not is_fused and call.place_in_group is None:
        return with_tail(Outputs(unfused.by_torch(call)), call)

    y, _, _, total, next_cache, mean = operator_for(call)(*(call if finishes else unfused.bare(call)))
    if call.return_mean:
        mean = plane_mean(ops.fork(y), mean)
    return Outputs(y, total, next_cache, mean) if finishes else with_tail(Outputs(unfused.finish(y, call), total), call)


def mean_over_planes(y: Tensor) -> Any:
    return plane_mean(ops.fork(y), None) if has_kernel(y) else y.mean(list(range(2, y.dim())), keepdim=True)


def with_tail(outputs: Outputs, call: NormCall) -> Outputs:
    """For a y that has been through the activation and the residual."""
    mean = mean_over_planes(outputs.y) if call.return_mean else None
    y, next_cache = unfused.tail(outputs.y, call)
    if call.channels_last:
        y = y.contiguous(memory_format=torch.channels_last if y.dim() == 4 else torch.channels_last_3d)
    return Outputs(y, outputs.total, next_cache, mean)


def shifted(outputs: Outputs, call: NormCall) -> Outputs:
    if call.then_shift is None:
        return outputs
    return outputs._replace(y=shift(outputs.y, PATTERNS[call.then_shift[0]], *call.then_shift[1:]))


def as_result(call: NormCall, outputs: Outputs) -> Any:
    more = [outputs.total] * call.return_sum + [outputs.next_cache] * (call.return_cache != 0)
    more += [outputs.mean] * call.return_mean
    return (outputs.y, *more) if more else outputs.y


def run(call: NormCall, batches: Tensor | None = None) -> Any:
    """Returns y, and then whatever else is wanted. Adds 1 to `batches`, a batch norm's count."""
    y: Tensor | None = None if is_compiling() else run_eagerly(call, batches)
    if y is not None:
        return y
    if batches is not None:
        batches.add_(1)
    return as_result(call, outputs_of(call))


def fork(y: Tensor) -> Tensor:
    """A view of a norm's output, for its second user. The norm's backward then adds the two gradients as it loads them.

    A hook on y sees only the gradient of y's own users, and neither tensor may be changed in place."""
    view: Tensor = ops.fork(y) if has_kernel(y) else y
    return view


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    **fused: Any,
) -> Any:
    """Also fuses norm(cat([input, x2], 1) + skip + input_bias) * (1 + scale) + shift, for tensors of the input's type.
    The last three are [samples, C] or [1, C]. With `return_sum` the result is y, and the sum that was normalised."""
    if num_groups == 0:
        raise ValueError("num_groups must be at least 1")
    return run(make_call(input, weight, bias, None, None, num_groups, False, 0.0, eps, **fused))


def without_norm(input: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, **fused: Any) -> Any:
    """All that `group_norm` can do around its norm, in one pass."""
    return run(make_call(input, weight, bias, None, None, 1, False, 0.0, 1.0, normalise=False, **fused))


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
) -> Any:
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
) -> Any:
    """Group norm with a group for each channel, or batch norm's inference. torch updates running statistics."""
    if unknown := fused.keys() & {"skip", "return_sum", "sample_axes", "subtract_mean", "epsilon_mode"}:
        raise ValueError(f"only group norm takes {min(unknown)}")
    if has_kernel(input, weight, bias, running_mean, running_var, fused.get("residual")) and input.shape[1] > 0:
        if not use_input_stats and eps > 0:
            return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps, **fused)
        if use_input_stats and running_mean is None and running_var is None:
            channels = input.shape[1] + (0 if fused.get("x2") is None else fused["x2"].shape[1])
            return group_norm(input, channels, weight, bias, eps, **fused)
    call = unfused.with_whole_inputs(make_call(input, weight, bias, None, None, 1, False, momentum, eps, **fused))
    if call.place_in_group is not None and use_input_stats:
        if running_mean is not None or running_var is not None:
            raise ValueError("an instance norm over a process group has no running statistics")
        return run(call._replace(groups=unfused.biased_input(call).shape[1]))
    x = unfused.biased_input(call)
    z = functional.instance_norm(x, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)
    return as_result(call, shifted(with_tail(Outputs(unfused.finish(unfused.modulate(z, call), call)), call), call))
