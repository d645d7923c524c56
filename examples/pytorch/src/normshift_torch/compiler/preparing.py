"""Compiles the kernels of a graph side by side, before it runs."""

import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._subclasses import FakeTensorMode
from torch.autograd.graph import saved_tensors_hooks
from torch.cuda import is_initialized as has_started_cuda
from torch.fx import GraphModule, Node, map_arg
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.utils._pytree import tree_map_only

from .. import _operators  # type: ignore[attr-defined]
from ..operators import ops, synchronised_norm

IS_TRAINED = "normshift_requires_grad"


def calls_in(module: GraphModule) -> list[Node]:
    """One that updates running statistics is the first argument of a wrapper."""
    nodes = (node for each in module.modules() if isinstance(each, GraphModule) for node in each.graph.nodes)
    return [
        node
        for node in nodes
        if any(getattr(op, "namespace", "") == "normshift" for op in (node.target, *node.args[:1]))
    ]


def concrete(value: Any) -> Any:
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat) else value


@dataclass
class Placement:
    """What a kernel depends on of a tensor."""

    shape: list[int]
    strides: list[int]
    offset: int
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool

    def allocate(self) -> torch.Tensor:
        last = sum(max(size - 1, 0) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        memory = torch.empty(self.offset + last + 1, dtype=self.dtype, device=self.device)
        return memory.as_strided(self.shape, self.strides, self.offset).requires_grad_(self.requires_grad)


def describe(node: Node) -> Any:
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor):
        return concrete(value)
    shape, strides = [*map(concrete, value.shape)], [*map(concrete, value.stride())]
    offset = concrete(value.storage_offset())
    return Placement(shape, strides, offset, value.dtype, value.device, node.meta.get(IS_TRAINED, False))


def describe_calls(module: GraphModule) -> list[tuple[Any, Any, bool]]:
    """Each with whether its result is forked. A collective cannot be made in advance."""
    forks = module.graph.find_nodes(op="call_function", target=ops.fork.default)
    forked = {source for fork in forks for source in fork.all_input_nodes[0].all_input_nodes}
    calls = [node for node in calls_in(module) if node.target is not synchronised_norm]
    return [(node.target, map_arg((node.args, node.kwargs), describe), node in forked) for node in calls]


def prepare_backward(results: Any, is_forked: bool) -> None:
    """Calls the autograd node itself, since the engine would do so in a thread that is not preparing."""
    if not isinstance(results, tuple) or getattr(results[0], "grad_fn", None) is None:
        return
    y, total = results[0], results[3]
    outputs = (y, total, ops.fork(y)) if is_forked else (y, total)
    with torch.no_grad():
        y.grad_fn(*tree_map_only(torch.Tensor, torch.empty_like, outputs))


def prepare(calls: list[tuple[Any, Any, bool]]) -> None:
    for target, described, is_forked in calls:
        # The call itself compiles what is left out here, and reports what is wrong with it.
        with suppress(RuntimeError, TypeError, ValueError):
            args, kwargs = tree_map_only(Placement, Placement.allocate, described)
            prepare_backward(target(*args, **kwargs), is_forked)


def compile_part(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
    """Forward or backward. The other thread has none of the modes that this one traces under."""
    # It must not see a fake tensor either: their device reads as `meta` whenever this thread is at work on one.
    calls = describe_calls(module)
    with ThreadPoolExecutor(1) as pool:
        if has_started_cuda():
            pool.submit(_operators.compile_side_by_side, lambda: prepare(calls))
        return compile_fx_inner(module, *args, **kwargs)


def compile_with_kernels(module: GraphModule, inputs: Sequence[Any], settings: dict[str, Any]) -> Any:
    # torch skips `compile_part` for a graph that it has seen before. This unused node makes the graph a new one once
    # our own cache has been emptied. Inductor never sees the node, so its own cache still serves.
    if calls_in(module):
        with module.graph.inserting_before(module.graph.output_node()):
            module.graph.call_function(operator.add, (_operators.cache_stamp(), 0))
        module.recompile()
    return compile_fx(module, list(inputs), compile_part, settings)


class FakeRun(FakeTensorProp):
    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        n.meta[IS_TRAINED] = isinstance(result, torch.Tensor) and result.requires_grad
        return result


def prepared_at_first_call(module: GraphModule) -> Callable[..., Any]:
    """For a graph that runs without Inductor. Fake tensors tell the layouts that its calls will have."""
    is_ready = False

    def run(*inputs: Any) -> Any:
        nonlocal is_ready
        if not is_ready and has_started_cuda():
            # A checkpoint around the block counts the tensors that are saved, so it must not see these.
            with suppress(RuntimeError), saved_tensors_hooks(torch.Tensor.detach, torch.Tensor.detach):
                fake_run: Any = FakeRun(module, FakeTensorMode(allow_non_fake_inputs=True))
                fake_run.propagate(*inputs)
                _operators.compile_side_by_side(lambda: prepare(describe_calls(module)))
        is_ready = True
        return module.forward(*inputs)

    return run
