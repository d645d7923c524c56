"""Converts a model by giving its modules subclasses of their own classes. Nothing else about a module changes, so its
parameters, hooks, state dict keys and isinstance checks stay."""

from functools import cache
from types import FunctionType, MethodType
from typing import Any, TypeVar

from torch import jit, nn
from torch.fx import GraphModule
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

from .capturing import capturing_forward
from .modules import BatchNorm, FusedNorm, GroupNorm, InstanceNorm, SyncBatchNorm
from .scripting import lend_forward
from .stock_code import origin_of
from .timm_layers import FusingNormAct

Model = TypeVar("Model", bound=nn.Module)


class SyncBatchNormOfTorch(SyncBatchNorm, nn.SyncBatchNorm):
    """Comes ahead of torch's class, whose forward would otherwise hide ours."""

    __init__ = nn.SyncBatchNorm.__init__
    _check_input_dim = nn.SyncBatchNorm._check_input_dim


# Ours goes directly above torch's own, so a subclass keeps its forward and reaches ours through super().
NORMS: dict[type, type] = {
    nn.GroupNorm: GroupNorm,
    nn.SyncBatchNorm: SyncBatchNormOfTorch,
    _BatchNorm: BatchNorm,
    _InstanceNorm: InstanceNorm,
}
NORM_FORWARDS = {f"{base.__module__}.{base.__qualname__}.forward" for base in NORMS}
OUR_MEMBERS = ("activation", "negative_slope", "_normalise")
# These replace a forward whose whole text is known.
FORWARDS: dict[str, type] = {
    **{f"timm.layers.norm.{name}.forward": FusedNorm for name in ("GroupNorm", "GroupNorm1")},
    **{
        f"timm.layers.norm_act.{name}.forward": FusingNormAct
        for name in ("BatchNormAct2d", "SyncBatchNormAct", "GroupNormAct", "GroupNorm1Act")
    },
}


class Converted:
    """Classes made at run time cannot be looked up by name, so these are pickled as the recipe for one."""

    stock_class: Any
    _replaced: Any  # The class whose forward ours stands in for,
    _replaced_forward: Any  # and that forward as its library wrote it.
    _is_like_stock: bool  # False if it was made to synchronise.

    def _is_patched(self) -> bool:
        return self._is_like_stock and self._replaced.forward is not self._replaced_forward

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return new_converted, (self.stock_class, isinstance(self, SyncBatchNorm)), self.__getstate__()

    def __prepare_scriptable__(self: Any) -> Any:
        if not self._is_like_stock:
            return SyncBatchNorm.__prepare_scriptable__(self)
        fuses = isinstance(self, FusedNorm) and self._own_activation() != "identity"
        return lend_forward(self, self.stock_class.forward, fuses)


class EqualToStock(type):
    """torch's tools for folding and quantising look a norm's class up in tables, where a subclass would be missing."""

    stock_class: type

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__dict__.get("stock_class")

    def __hash__(cls) -> int:
        stock = cls.__dict__.get("stock_class")
        return type.__hash__(cls) if stock is None else hash(stock)


def known_forward(stock: Any) -> Any:
    return FORWARDS.get(origin_of(stock.forward) or "")


def converted_class(stock: Any, synchronised: bool) -> Any:
    replaced: Any = stock if known_forward(stock) else next((base for base in NORMS if issubclass(stock, base)), stock)
    is_original = known_forward(stock) or (origin_of(replaced.forward) or "") in NORM_FORWARDS
    return make_class(stock, synchronised, replaced, replaced.forward if is_original else None)


@cache
def make_class(stock: type, synchronised: bool, replaced: type, original: Any) -> Any:
    ours = next((ours for base, ours in NORMS.items() if issubclass(stock, base)), None)
    if synchronised and ours is BatchNorm:
        ours = SyncBatchNorm
    bases = (stock,) if ours is None else (ours,) if issubclass(ours, stock) else (stock, ours)
    # With the stock module's name, tools that go by names see no change, and torch.fx takes a norm as a leaf.
    members = {"stock_class": stock, "__module__": stock.__module__, "__qualname__": stock.__qualname__}
    is_alike = synchronised == issubclass(stock, nn.SyncBatchNorm)
    members |= {"_is_like_stock": is_alike, "_replaced": replaced, "_replaced_forward": staticmethod(original)}
    if replacement := known_forward(stock):
        members["forward"] = replacement.forward
    elif ours is None:
        members["forward"] = capturing_forward(stock)
    is_in_tables = ours is not None and stock.__module__.startswith("torch.") and type(stock) is type
    return (EqualToStock if is_in_tables and is_alike else type)(stock.__name__, (Converted, *bases), members)


def new_converted(stock: type, synchronised: bool) -> Any:
    return object.__new__(converted_class(stock, synchronised))


def change_class(module: nn.Module, new_class: Any) -> None:
    """A tool that has wrapped the module's forward, as accelerate does to offload it, keeps the old bound method."""
    old_forward = type(module).forward
    module.__class__ = new_class
    for name, value in list(vars(module).items()):
        if isinstance(value, MethodType) and value.__self__ is module and value.__func__ is old_forward:
            vars(module)[name] = MethodType(new_class.forward, module)


def can_change_class(module: nn.Module) -> bool:
    """Some modules change their own class, or pickle themselves. Ours must not hide a member of the module's, nor
    pass over one that it has overridden."""
    clashes = isinstance(module, tuple(NORMS)) and any(hasattr(module, name) for name in OUR_MEMBERS)
    overrides = isinstance(module, _InstanceNorm) and any(
        origin_of(getattr(getattr(module, name), "__func__", None))
        != f"{_InstanceNorm.__module__}._InstanceNorm.{name}"
        for name in ("_apply_instance_norm", "_handle_no_batch_input")
    )
    is_special = isinstance(module, LazyModuleMixin | Converted | GraphModule | jit.ScriptModule)
    is_special |= parametrize.is_parametrized(module) or type(module).__reduce__ is not object.__reduce__
    return not (clashes or overrides or is_special)


def is_block(module: nn.Module) -> bool:
    """A norm may be spelled out in any forward that is near a convolution."""
    has_forward = type(module).forward is not nn.Module.forward and type(type(module).forward) is FunctionType
    return has_forward and any(
        isinstance(inner, (*NORMS, _ConvNd)) for inner in module.modules() if inner is not module
    )


def gains_from_converting(module: nn.Module) -> bool:
    return isinstance(module, tuple(NORMS)) or is_block(module)


def convert(model: Model) -> Model:
    """Gives the model our norms, and fuses its blocks at their first call. Works in place, and returns it."""
    for module in model.modules():
        if gains_from_converting(module) and can_change_class(module):
            change_class(module, converted_class(type(module), isinstance(module, nn.SyncBatchNorm)))
    return model


def synchronised_class(name: str, norm: nn.Module) -> Any:
    if isinstance(norm, SyncBatchNorm):
        return type(norm)
    if type(norm) is BatchNorm:
        return SyncBatchNorm
    stock: Any = norm.stock_class if isinstance(norm, Converted) else type(norm)
    reaches_ours = stock.forward in (_BatchNorm.forward, nn.SyncBatchNorm.forward) or known_forward(stock)
    if not reaches_ours or not (isinstance(norm, Converted) or can_change_class(norm)):
        raise TypeError(f"{name or 'the module'} is a {stock.__name__}, whose own forward might not be synchronised")
    return converted_class(stock, True)


def synchronise(model: Model, process_group: Any) -> Model:
    norms = [
        (norm, synchronised_class(name, norm)) for name, norm in model.named_modules() if isinstance(norm, _BatchNorm)
    ]
    for norm, new_class in norms:
        change_class(norm, new_class)
        norm.process_group = process_group
    return model
