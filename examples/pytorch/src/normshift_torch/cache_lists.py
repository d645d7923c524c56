"""Lets a traced block free each old causal cache once it has read it.

Wan replaces the caches in a list one by one. Dynamo changes the list only after its graph, and holds the graph's inputs
until then, so all the old caches would stay beside all the new ones. Instead the graph starts by moving each cache's
memory to a tensor of its own. That is done only where the list alone has the tensors, so that no one can tell.
"""

import sys
import threading
import weakref
from typing import Any

from torch import Tensor
from torch.fx import GraphModule


class ThreadState(threading.local):
    movable: frozenset[int] = frozenset()  # The ids of the tensors.


STATE = ThreadState()


def reference_counts(items: list[Any]) -> list[int]:
    return [sys.getrefcount(item) for item in items]


(ONLY_IN_LIST,) = reference_counts([object()])


def is_unseen(tensor: Any, references: int) -> bool:
    is_marked = tensor.requires_grad or vars(tensor) or weakref.getweakrefcount(tensor)
    return references == ONLY_IN_LIST and tensor._use_count() == 1 and not is_marked


def owns_its_caches(argument: Any) -> bool:
    if type(argument) is not list:
        return False
    counted = zip(argument, reference_counts(argument), strict=True)
    verdicts = [each.dim() == 5 and is_unseen(each, count) for each, count in counted if isinstance(each, Tensor)]
    return bool(verdicts) and all(verdicts)


def cache_lists_in(args: Any, kwargs: Any) -> list[list[Any]]:
    """To be asked before anything else refers to the tensors."""
    return list(filter(owns_its_caches, (*args, *kwargs.values())))


def detach_caches(lists: list[list[Any]]) -> None:
    """Traced ahead of the block. Whatever it keeps of a cache is then a result of the graph, and never its input."""
    for caches in lists:
        caches[:] = [each.detach() if isinstance(each, Tensor) else each for each in caches]


def allow_moving(lists: list[list[Any]]) -> None:
    STATE.movable = frozenset(id(each) for caches in lists for each in caches)


def move(tensor: Tensor) -> Tensor:
    detached = tensor.detach()
    if id(tensor) in STATE.movable:
        tensor.data = tensor.new_empty(0)
    return detached


def move_detached_inputs(module: GraphModule) -> None:
    """After the rewrite, which knows `detach` and would not know `move`."""
    for node in module.graph.find_nodes(op="call_method", target="detach"):
        (source,) = node.all_input_nodes
        if source.op == "placeholder" and len(source.users) == 1:
            node.op, node.target = "call_function", move
    module.recompile()
