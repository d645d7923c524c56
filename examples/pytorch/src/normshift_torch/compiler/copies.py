"""Lists the copies of whole tensors that are still in a graph once its norms have taken what they can."""

from collections.abc import Iterator

from torch.fx import GraphModule, Node

from ..report import NormReport
from .effects import first_input, storage_of
from .nodes import CATS, module_path, name_of, value_of

COPIES = (*CATS, "pad", "interpolate", "repeat", "repeat_interleave", "pixel_shuffle", "pixel_unshuffle")
VIEWS_IF_POSSIBLE = ("contiguous", "reshape", "flatten")


def is_copy(node: Node) -> bool:
    name, value = name_of(node), value_of(node)
    if value is None or value.dim() < 3 or "from_normshift" in node.meta:
        return False
    return name in COPIES or (name in VIEWS_IF_POSSIBLE and storage_of(node) != storage_of(first_input(node)))


def copies_left(module: GraphModule) -> Iterator[NormReport]:
    for each in module.modules():
        for node in filter(is_copy, each.graph.nodes if isinstance(each, GraphModule) else ()):
            is_near = any("from_normshift" in other.meta for other in (*node.all_input_nodes, *node.users))
            reason = "no stage does this, or what it copies has other users" if is_near else "no norm is next to it"
            yield NormReport(module_path(node), str(name_of(node)), (), reason)
