"""Tells whether a module would run its library's own code, and nothing else, so that ours may stand in for it."""

from types import FunctionType
from typing import Any

from torch import nn
from torch.nn.modules import module as every_module

TORCH = "torch.nn.modules"
# By where their forward was written, so timm need not be installed.
ACTIVATIONS = {
    f"{TORCH}.linear.Identity.forward": "identity",
    **{f"{TORCH}.activation.{name}.forward": name.lower() for name in ("ReLU", "SiLU", "GELU", "Hardswish", "Mish")},
    f"{TORCH}.activation.LeakyReLU.forward": "leaky_relu",
    f"{TORCH}.activation.Hardtanh.forward": "relu6",
    "timm.layers.activations.GELU.forward": "gelu",
    "timm.layers.activations.GELUTanh.forward": "gelu_tanh",
}


def origin_of(function: Any) -> str | None:
    """`functools.wraps` gives a function another's names, but never its globals."""
    return f"{function.__globals__.get('__name__')}.{function.__qualname__}" if type(function) is FunctionType else None


def activation_of(module: Any) -> str | None:
    name = ACTIVATIONS.get(origin_of(getattr(type(module), "forward", None)) or "")
    if name == "relu6":
        return name if (module.min_val, module.max_val) == (0, 6) else None
    if name == "gelu" and isinstance(module, nn.GELU):
        return {"none": name, "tanh": "gelu_tanh"}.get(module.approximate)
    return name


def may_be_skipped(module: nn.Module) -> bool:
    """Whether calling it does no more than its class's forward."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
        or type(module).__call__ is not nn.Module.__call__
        or type(module)._call_impl is not nn.Module._call_impl
        or every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
    )
