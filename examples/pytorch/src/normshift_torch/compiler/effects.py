"""What a node is known to do. The rewrite takes no step that any other kind of node could notice.

A node that is not known may do anything: write its inputs, hook their gradients, rely on their strides, or switch a
mode such as `no_grad`. So an operator that is missing here costs a fusion or a copy, and never a result.
"""

import operator
from collections.abc import Container, Iterator
from enum import Enum, auto
from functools import cache
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef

from ..operators import NormCall, fused_norm, fused_norm_update, ops, synchronised_norm, tensors_of
from ..plane_means import plane_mean
from ..unfused import merged_channels_last
from .nodes import CONVOLUTIONS, IN_PLACE_OPERATORS, argument, name_of, value_of, writes_first_argument


class Kind(Enum):
    """The values that a known node gives never depend on strides."""

    FRESH = auto()  # Gives new memory, or a number.
    VIEW = auto()  # Gives its first argument's memory.
    VIEW_OR_COPY = auto()  # Which of the two depends on the strides.
    WRITE = auto()  # Changes the values of its first argument, and gives that.
    UNKNOWN = auto()


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Besides these, all that torch itself tags as pointwise.
FRESH = frozenset(CONVOLUTIONS) | names(
    """truediv floordiv mod relu relu6 leaky_relu silu gelu hardswish hardsigmoid hardtanh mish prelu glu where clone
    group_norm batch_norm instance_norm layer_norm rms_norm normalize softmax log_softmax
    linear matmul mm bmm addmm baddbmm scaled_dot_product_attention
    sum mean var std amax amin norm cumsum cat concat concatenate stack pad repeat repeat_interleave flip roll
    interpolate pixel_shuffle pixel_unshuffle
    avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
    zeros ones full arange zeros_like ones_like full_like new_zeros new_ones new_full"""
)
VIEWS = names(
    "getitem permute transpose t movedim moveaxis squeeze unsqueeze unflatten expand expand_as narrow select detach"
    " chunk split unbind"
)
RESHAPES = {"view": "reshape", "view_as": "reshape_as"}  # The first of each fails where the second copies.
CASTS = names("to type_as float double half bfloat16")
VIEWS_OR_COPIES = names("flatten ravel contiguous") | CASTS | {*RESHAPES, *RESHAPES.values()}
WRITES = names("copy_ zero_ fill_")
QUERIES = names("size dim numel shape ndim dtype device item")
WITHOUT_EFFECT = (torch._C._log_api_usage_once, torch._C._are_functorch_transforms_active)
GRAD_SWITCHES = (torch._C._set_grad_enabled, torch.autograd.grad_mode._enter_inference_mode)
NUMBERS = (int, float, torch.Size, torch.SymInt, torch.SymFloat, torch.SymBool)


@cache
def has_tag(name: str, tag: torch.Tag) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    return isinstance(packet, torch._ops.OpOverloadPacket) and any(
        tag in getattr(packet, overload).tags for overload in packet.overloads()
    )


def is_idle_dropout(node: Node) -> bool:
    return name_of(node) == "dropout" and (argument(node, 1, "p") == 0 or argument(node, 2, "training") is False)


def is_plain(value: Any) -> bool:
    """A subclass can give any operator another meaning."""
    return type(value) is FakeTensor and value.layout == torch.strided and not value.is_nested


def first_input(node: Node) -> Any:
    return argument(node, 0, "input")


def kind_of(node: Node) -> Kind:
    if node.op in ("placeholder", "get_attr") or node.target in WITHOUT_EFFECT:
        return Kind.FRESH
    is_our_shift = node.target is ops.shift.default and is_plain(value_of(node))
    if is_our_shift or node.target in (plane_mean, merged_channels_last):
        return Kind.FRESH
    if node.target is ops.fork.default:
        return Kind.VIEW if "from_normshift" in node.meta else Kind.UNKNOWN
    tensors = [value for value in map(value_of, node.all_input_nodes) if value is not None]
    if node.kwargs.get("out") is not None or not all(map(is_plain, tensors)):
        return Kind.UNKNOWN
    is_our_result = node.target is operator.getitem and is_our_call(node.args[0])
    if is_our_call(node) or is_our_result:
        return Kind.FRESH
    name, result = name_of(node) or "", node.meta.get("example_value")
    if (node.args[1] if name == "getattr" else name) in QUERIES or (
        name and not tensors and isinstance(result, NUMBERS)
    ):
        return Kind.FRESH
    is_new = is_plain(result) and not share_storage(node.all_input_nodes, {storage_of(node)})
    if is_fresh(name) and not writes_first_argument(node):
        return Kind.FRESH if is_new or "from_normshift" in node.meta else Kind.UNKNOWN
    return kind_of_alias(node, name, len(tensors)) if isinstance(first_input(node), Node) else Kind.UNKNOWN


def kind_of_alias(node: Node, name: str, tensors: int) -> Kind:
    if is_idle_dropout(node):
        return Kind.VIEW_OR_COPY
    if writes_first_argument(node):
        is_elementwise = node.target in IN_PLACE_OPERATORS or name in WRITES or is_fresh(name.removesuffix("_"))
        return Kind.WRITE if is_elementwise else Kind.UNKNOWN
    if name in VIEWS:
        return Kind.VIEW if name != "getitem" or tensors <= 1 else Kind.UNKNOWN
    if name in VIEWS_OR_COPIES:
        source, result = value_of(first_input(node)), value_of(node)
        if source is None or result is None:
            return Kind.VIEW_OR_COPY
        if source.dtype != result.dtype:
            return Kind.FRESH if name in CASTS else Kind.UNKNOWN
        # Under `no_grad` a copy cuts the gradient off, and the tensor itself does not. An input keeps its strides.
        may_cut = source.requires_grad and first_input(node).op != "placeholder" and may_lack_grad_mode(node)
        return Kind.UNKNOWN if may_cut else Kind.VIEW_OR_COPY
    return Kind.UNKNOWN


def may_lack_grad_mode(node: Node) -> bool:
    """Whether the graph has switched it off by then."""
    switches = [each for target in GRAD_SWITCHES for each in node.graph.find_nodes(op="call_function", target=target)]
    last = max((switch for switch in switches if switch < node), default=None)
    return last is not None and (last.target, last.args) != (torch._C._set_grad_enabled, (True,))


def is_fresh(name: str) -> bool:
    """Random numbers are dealt out in the order of memory."""
    return name in FRESH or (
        has_tag(name, torch.Tag.pointwise) and not has_tag(name, torch.Tag.nondeterministic_seeded)
    )


def is_our_call(node: Any) -> bool:
    return isinstance(node, Node) and node.target in (fused_norm, fused_norm_update, synchronised_norm)


def storage_of(node: Any) -> StorageWeakRef | None:
    value = value_of(node)
    return StorageWeakRef(value.untyped_storage()) if value is not None and torch._C._has_storage(value) else None


def share_storage(nodes: Any, storages: Container[Any]) -> bool:
    return any(storage is not None and storage in storages for storage in map(storage_of, nodes))


def aliases_of(node: Node) -> Iterator[Node]:
    """The node, and all that known nodes make of it that could share its memory, whatever its strides."""
    yield node
    for user in node.users:
        if kind_of(user) in (Kind.VIEW, Kind.VIEW_OR_COPY, Kind.WRITE) and first_input(user) is node:
            yield from aliases_of(user)


def written_by(node: Node) -> list[Any]:
    """The inputs that a node may write."""
    kind = kind_of(node)
    if kind is Kind.UNKNOWN:
        return [] if node.op == "output" else node.all_input_nodes
    if kind is Kind.WRITE:
        return [first_input(node)]
    if node.target in (fused_norm_update, synchronised_norm):
        return [argument(node, NormCall._fields.index(name), name) for name in ("running_mean", "running_var", "amax")]
    # Which of their arguments are the running statistics depends on the spelling.
    is_running_norm = name_of(node) in ("batch_norm", "instance_norm")
    return [each for each in node.all_input_nodes if is_running_norm and each is not first_input(node)]


def last_writes(graph: Graph) -> dict[Any, Node]:
    """For each storage that the graph may write, the last node to do so."""
    return {
        storage: node for node in graph.nodes for storage in map(storage_of, written_by(node)) if storage is not None
    }


def can_replace(nodes: set[Node], call: NormCall, also_moved: Node | None = None) -> bool:
    """Whether one call can do the work of these nodes, where the last of them ran. It cannot take one of their results.
    What comes between must be known, must not change what they read, and must not look at what the call updates."""
    updated = set() if call.frozen else {storage_of(call.running_mean), storage_of(call.running_var)}
    if nodes.intersection(tensors_of(call)) or share_storage([call.residual], updated):
        return False
    nodes = nodes if also_moved is None else {*nodes, also_moved}
    read: set[Any] = set()
    node, last = min(nodes), max(nodes)
    while node is not last.next:
        if kind_of(node) is Kind.UNKNOWN:
            return False
        if node in nodes:
            read.update(map(storage_of, (node, *node.all_input_nodes)))
        elif share_storage(written_by(node), read) or share_storage(node.all_input_nodes, updated):
            return False
        node = node.next
    return True


def has_layout_to_choose(node: Node) -> bool:
    return node.op != "placeholder" and value_of(node) is not None and value_of(node).dim() > 1


def obstacle_in(graph: Graph) -> str | None:
    """Why nothing in this graph can be rewritten, if so."""
    for node in graph.nodes:
        target, name = str(node.target), name_of(node) or getattr(node.target, "__name__", "").split(".")[0]
        if "_dual" in target or "functorch" in str(getattr(node.target, "__module__", "")):
            return "the graph has a torch.func transform, or takes forward-mode derivatives"
        # Dynamo keeps one fake tensor for before and after, so the sizes and strides of the first are lost.
        if name == "requires_grad_" or has_tag(name, torch.Tag.inplace_view):
            return f"the graph changes a tensor with {name}"
        # Inductor lays its operands out like whatever they were made from, and then expects the traced strides.
        if node.target is torch.ops.higher_order.cond and any(map(has_layout_to_choose, node.all_input_nodes)):
            return "torch.cond takes a tensor that the graph makes"
    return None
