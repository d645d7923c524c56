"""TorchScript compiles a module's source, which cannot have `**keywords`. So a module lends it a forward that it can
read, made of torch's own operators, and takes its own back at its next call."""

from functools import cache
from types import FunctionType
from typing import Any

from torch import Tensor
from torch.nn import functional


def activate(z: Tensor, name: str, slope: float) -> Tensor:
    if name == "relu":
        return functional.relu(z)
    if name == "leaky_relu":
        return functional.leaky_relu(z, slope)
    if name == "relu6":
        return functional.relu6(z)
    if name == "silu":
        return functional.silu(z)
    if name == "gelu" or name == "gelu_tanh":
        return functional.gelu(z, approximate="none" if name == "gelu" else "tanh")
    if name == "hardswish":
        return functional.hardswish(z)
    return functional.mish(z) if name == "mish" else z


def fused_forward(self: Any, input: Tensor, residual: Tensor | None = None) -> Tensor:
    z = self._stock_forward(input)
    return activate(z if residual is None else z + residual, self.activation, self.negative_slope)


class OnLoan:
    _own_class: type

    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.__class__ = self._own_class
        return self(*args, **kwargs)

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        self.__class__ = self._own_class
        return self.__reduce_ex__(protocol)

    def __prepare_scriptable__(self) -> Any:
        return self


@cache
def scriptable_class(own: Any, stock_forward: Any, fuses: bool) -> type:
    members = {"_own_class": own, "__module__": own.__module__, "forward": stock_forward}
    if fuses:
        # TorchScript knows a method by the name of its function.
        renamed = FunctionType(stock_forward.__code__, stock_forward.__globals__, "_stock_forward")
        members |= {"forward": fused_forward, "_stock_forward": renamed}
    return type(own.__name__, (OnLoan, own), members)


def lend_forward(module: Any, stock_forward: Any, fuses: bool) -> Any:
    """With `fuses`, the residual and the module's activation come after `stock_forward`."""
    if fuses:
        module.negative_slope = float(module.negative_slope)  # It does not look at the class's default.
    own: Any = type(module)
    module.__class__ = scriptable_class(own, stock_forward, fuses)
    return module
