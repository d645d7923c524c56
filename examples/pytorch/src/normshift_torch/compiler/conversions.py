"""Reads a change of type after a norm: a cast, or the scale, clamp and cast that quantise to FP8."""

from typing import Any

import torch
from torch.fx import Node

from ..operators import FP8_LIMITS
from .effects import CASTS, first_input
from .nodes import CONVOLUTIONS, argument, name_of, only_user, operands, value_of


def is_cast_of(node: Any, source: Node) -> bool:
    if name_of(node) not in CASTS or first_input(node) is not source:
        return False
    return bool(value_of(node).device == value_of(source).device and value_of(node).dtype != value_of(source).dtype)


def read_quantisation(y: Node) -> tuple[dict[str, Any], list[Node]] | None:
    """Our rounding saturates, so the model has to clamp to the format's very limits."""
    nodes, fields = [y], dict[str, Any]()
    if is_cast_of(user := only_user(y), y) and value_of(user).dtype == torch.float32:
        nodes.append(user)
    for own, factor in operands(user := only_user(nodes[-1]), ("mul",)):
        scale = value_of(factor)
        if own is nodes[-1] and isinstance(factor, int | float) and abs(factor) < 1e38:
            fields["out_scale"] = float(factor)
        elif (
            own is nodes[-1]
            and scale is not None
            and scale.dim() == 0
            and (scale.dtype, scale.device) == (torch.float32, value_of(y).device)
        ):
            fields["device_scale"] = factor
    nodes += [user] if fields else []
    cast = only_user(clamp := only_user(nodes[-1]))
    if name_of(clamp) not in ("clamp", "clip") or first_input(clamp) is not nodes[-1] or not is_cast_of(cast, clamp):
        return None
    limit = FP8_LIMITS.get(value_of(cast).dtype)
    if limit is None or (argument(clamp, 1, "min"), argument(clamp, 2, "max")) != (-limit, limit):
        return None
    return fields | {"out_dtype": value_of(cast).dtype}, [*nodes[1:], clamp, cast]


def read_conversion(y: Node, element: torch.dtype, is_eager: bool) -> tuple[dict[str, Any], list[Node]] | None:
    if found := read_quantisation(y):
        return found
    cast = only_user(y)
    if not is_cast_of(cast, y) or (dtype := value_of(cast).dtype) in (element, *FP8_LIMITS):
        return None
    # Inductor would widen as it reads, unless what reads is not its own.
    is_stored = is_eager or all(user.op == "output" or name_of(user) in CONVOLUTIONS for user in cast.users)
    return ({"out_dtype": dtype}, [cast]) if dtype.itemsize <= element.itemsize or is_stored else None
