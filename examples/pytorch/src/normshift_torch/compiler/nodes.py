"""Questions about the nodes of a Dynamo graph. It has Python's own calls, so one operation has many spellings."""

import inspect
import operator
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef

SUMS = ("add", "add_", "iadd")
PRODUCTS = ("mul", "mul_", "imul")
CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
TORCH_MODULES = ("torch", "torch._C._nn", "torch.nn.functional", "torch.functional", "_operator", "builtins")
IN_PLACE_OPERATORS = {
    getattr(operator, f"i{name}")
    for name in (
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
        "matmul",
    )
} | {operator.setitem}


def value_of(node: Any) -> Any:
    """The fake tensor that Dynamo traced with, or None for anything else."""
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    return value if isinstance(value, Tensor) else None


def storage_of(node: Any) -> StorageWeakRef | None:
    value = value_of(node)
    return StorageWeakRef(value.untyped_storage()) if value is not None and torch._C._has_storage(value) else None


def share_storage(nodes: list[Node], storages: set[Any]) -> bool:
    return any(storage is not None and storage in storages for storage in map(storage_of, nodes))


def name_of(node: Any) -> str | None:
    """The name of a method, or of one of torch's or Python's own functions."""
    if not isinstance(node, Node):
        return None
    if node.op == "call_method":
        return str(node.target)
    own = node.op == "call_function" and getattr(node.target, "__module__", None) in TORCH_MODULES
    return getattr(node.target, "__name__", None) if own else None


def argument(node: Node, index: int, name: str, default: Any = None) -> Any:
    return node.args[index] if index < len(node.args) else node.kwargs.get(name, default)


def writes_first_argument(node: Node) -> bool:
    name = name_of(node) or ""
    if node.target in IN_PLACE_OPERATORS or name == "__setitem__" or re.fullmatch(r"\w*[^_]_|__i\w+__", name):
        return True
    if not inspect.isfunction(node.target):
        return False
    names = list(inspect.signature(node.target).parameters)
    return "inplace" in names and bool(argument(node, names.index("inplace"), "inplace"))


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


def only_user(node: Any) -> Any:
    return next(iter(node.users)) if isinstance(node, Node) and len(node.users) == 1 else None


def written_by(node: Node) -> list[Node]:
    """The inputs that a node may write. For a call that is not torch's own, that is all of them."""
    if node.op in ("placeholder", "get_attr", "output"):
        return []
    written: list[Node] = []
    if isinstance(node.target, torch._ops.OpOverload):
        for index, formal in enumerate(node.target._schema.arguments):
            if formal.alias_info is not None and formal.alias_info.is_write:
                torch.fx.map_arg(argument(node, index, formal.name), written.append)
        return written
    name = name_of(node)
    if name is None or "out" in node.kwargs:
        return node.all_input_nodes
    if name.endswith(("batch_norm", "instance_norm")):
        return node.all_input_nodes[1:]
    if writes_first_argument(node):
        torch.fx.map_arg(argument(node, 0, "input"), written.append)
    return written


def written_storages(graph: Graph) -> set[Any]:
    return {storage_of(tensor) for node in graph.nodes for tensor in written_by(node)}


def changes_mode(node: Node) -> bool:
    """Such as turning gradients or autocast on or off. Those calls have no value."""
    has_value = node.meta.get("example_value") is not None or "from_normshift" in node.meta
    return node.op.startswith("call") and not has_value and not writes_first_argument(node)


def can_move_to_end(nodes: set[Node], updated: set[Any]) -> bool:
    """One call is to run where the last of these did. What comes between must not change its inputs, or look at the
    storages that it updates."""
    read: set[Any] = set()
    node, last = min(nodes), max(nodes)
    while node is not last:
        if node in nodes:
            read.update(map(storage_of, node.all_input_nodes))
        elif (
            changes_mode(node) or share_storage(written_by(node), read) or share_storage(node.all_input_nodes, updated)
        ):
            return False
        node = node.next
    return True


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
