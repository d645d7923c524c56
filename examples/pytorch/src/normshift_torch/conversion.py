"""Converts a model by giving its modules subclasses of their own classes. Nothing else about a module changes, so its
parameters, hooks, state dict keys and isinstance checks stay."""

import copy
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

from . import fusing_blocks as blocks
from .modules import BatchNorm, FusedNorm, GroupNorm, InstanceNorm, SyncBatchNorm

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
# These replace a forward whose whole text is known.
FORWARDS: dict[str, type] = {
    "torch.nn.modules.container.Sequential.forward": blocks.FusingSequential,
    "torchvision.models.resnet.BasicBlock.forward": blocks.FusingBasicBlock,
    "torchvision.models.resnet.Bottleneck.forward": blocks.FusingBottleneck,
    **{f"timm.layers.norm.{name}.forward": FusedNorm for name in ("GroupNorm", "GroupNorm1")},
    **{
        f"timm.layers.norm_act.{name}.forward": blocks.FusingNormAct
        for name in ("BatchNormAct2d", "SyncBatchNormAct", "GroupNormAct", "GroupNorm1Act")
    },
}


class Converted:
    """Classes made at run time cannot be looked up by name, so these are pickled as the recipe for one."""

    stock_class: type

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return new_converted, (self.stock_class, isinstance(self, SyncBatchNorm)), self.__getstate__()

    def __prepare_scriptable__(self: Any) -> Any:
        """TorchScript gets the stock module, wherever that computes the same."""
        stock = copy.copy(self)
        differs = isinstance(self, FusedNorm) and self.activation != "identity"
        if not differs and isinstance(self, SyncBatchNorm) == issubclass(self.stock_class, nn.SyncBatchNorm):
            stock.__class__ = self.stock_class
        return stock


def known_forward(stock: Any) -> Any:
    return FORWARDS.get(f"{getattr(stock.forward, '__module__', '')}.{getattr(stock.forward, '__qualname__', '')}")


@cache
def converted_class(stock: type, synchronised: bool) -> Any:
    ours = next((ours for base, ours in NORMS.items() if issubclass(stock, base)), None)
    if synchronised and ours is BatchNorm:
        ours = SyncBatchNorm
    bases = (stock,) if ours is None else (ours,) if issubclass(ours, stock) else (stock, ours)
    # With the stock module's name, tools that go by names see no change, and torch.fx takes a norm as a leaf.
    members = {"stock_class": stock, "__module__": stock.__module__, "__qualname__": stock.__qualname__}
    if replacement := known_forward(stock):
        members["forward"] = replacement.forward
    return type(stock.__name__, (Converted, *bases), members)


def new_converted(stock: type, synchronised: bool) -> Any:
    return object.__new__(converted_class(stock, synchronised))


def can_change_class(module: nn.Module) -> bool:
    """Lazy and parametrized modules change their own class, and ours must not hide a member of the module's."""
    clashes = isinstance(module, tuple(NORMS)) and any(
        hasattr(module, name) for name in ("activation", "negative_slope")
    )
    return not (clashes or isinstance(module, LazyModuleMixin | Converted) or parametrize.is_parametrized(module))


def gains_from_converting(module: nn.Module) -> bool:
    if isinstance(module, nn.Sequential) and not any(
        isinstance(norm, tuple(NORMS)) and blocks.activation_of(after) for norm, after in pairwise(module)
    ):
        return False
    return isinstance(module, tuple(NORMS)) or known_forward(type(module)) is not None


def convert(model: Model) -> Model:
    """Replaces the model's group, batch and instance norms with ours, in place, and returns it."""
    for module in model.modules():
        if gains_from_converting(module) and can_change_class(module):
            stock: type = type(module)
            module.__class__ = converted_class(stock, isinstance(module, nn.SyncBatchNorm))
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
        norm.__class__, norm.process_group = new_class, process_group
    return model
