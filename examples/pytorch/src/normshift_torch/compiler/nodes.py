"""Reads and makes the nodes of a Dynamo graph. It has Python's own calls, so one operation has many spellings."""

import inspect
import operator
import re
import sys
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

SUMS = ("add", "add_", "iadd")
PRODUCTS = ("mul", "mul_", "imul")
CATS = ("cat", "concat", "concatenate")
CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
TORCH_MODULES = ("torch", "torch._C._nn", "torch.nn.functional", "torch.functional", "_operator", "builtins")
IN_PLACE_OPERATORS = (operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.setitem)


def value_of(node: Any) -> Any:
    """The fake tensor that Dynamo traced with, or None for anything else."""
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    return value if isinstance(value, Tensor) else None


def name_of(node: Any) -> str | None:
    """The name of a method, or of one of torch's or Python's own functions. A wrapper may have copied such a name."""
    if not isinstance(node, Node):
        return None
    if node.op == "call_method":
        return str(node.target)
    module, name = getattr(node.target, "__module__", ""), getattr(node.target, "__name__", "")
    is_own = module in TORCH_MODULES and getattr(sys.modules[module], name, None) is node.target
    return name if node.op == "call_function" and is_own else None


def argument(node: Node, index: int, name: str, default: Any = None) -> Any:
    return node.args[index] if index < len(node.args) else node.kwargs.get(name, default)


def writes_first_argument(node: Node) -> bool:
    if node.target in IN_PLACE_OPERATORS or re.fullmatch(r"\w*[^_]_", name_of(node) or ""):
        return True
    if not inspect.isfunction(node.target):
        return False
    names = list(inspect.signature(node.target).parameters)
    return "inplace" in names and bool(argument(node, names.index("inplace"), "inplace"))


def constant(size: Any) -> int | None:
    """A size that is known, though it may have been worked out from some that are not."""
    return size if type(size) is int else size.node.maybe_as_int()


def is_one(size: Any) -> bool:
    return statically_known_true(size == 1)


def are_equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(statically_known_true(m == n) for m, n in zip(a, b, strict=True))


def operands(node: Any, names: tuple[str, ...]) -> Iterator[tuple[Any, Any]]:
    """Both ways round, unless the operation overwrites the first."""
    if name_of(node) in names and len(node.args) == 2 and not node.kwargs:
        yield node.args
        if not writes_first_argument(node):
            yield node.args[::-1]


def pieces_of(node: Any, axis: int) -> list[Node]:
    """What a concatenation along this axis joins. Empty for any other node."""
    if name_of(node) not in CATS:
        return []
    pieces, along = argument(node, 0, "tensors"), argument(node, 1, "dim", node.kwargs.get("axis", 0))
    rank = value_of(node).dim()
    is_plain = isinstance(pieces, list | tuple) and all(value_of(piece).dim() == rank for piece in pieces)
    return list(pieces) if is_plain and isinstance(along, int) and along % rank == axis else []


def only_user(node: Any) -> Any:
    return next(iter(node.users)) if isinstance(node, Node) and len(node.users) == 1 else None


def insert_before(place: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    """A call of a function, or of the method with this name."""
    with place.graph.inserting_before(place):
        node = place.graph.create_node(
            "call_method" if isinstance(target, str) else "call_function", target, args, kwargs
        )
    node.meta = {key: value for key, value in place.meta.items() if key != "example_value"} | {"from_normshift": True}
    return node


def module_path(node: Node) -> str:
    stack = list(node.meta.get("nn_module_stack", {}).values())
    path = re.sub(r"\._modules|^L\['\w+'\]", "", stack[-1][0]) if stack else ""
    return re.sub(r"\['?([^]']*)'?\]", r".\1", path).lstrip(".") or node.name
