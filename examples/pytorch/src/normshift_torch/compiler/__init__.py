"""torch.compile(model, backend="normshift"): rewrites the norms of Dynamo's graph, and hands the rest to Inductor."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..cache_lists import move_detached_inputs
from ..report import COMPILED, NormReport
from .chunks import merge_chunks
from .copies import copies_left
from .counters import count_together
from .depth_to_space import shuffle_to_channels_last
from .effects import last_writes, obstacle_in
from .forking import fork_outputs
from .gradient_layouts import restore_gradients
from .layouts import LayoutKeeper
from .matching import Fusion
from .no_ops import remove_no_ops
from .nodes import module_path
from .norms import missed_norm, read_norm, reason_to_leave
from .pointwise import pointwise_fusions
from .preparing import compile_with_kernels, prepared_at_first_call
from .repeated_channels import upsample_repeated_channels
from .replacing import replace
from .upsampling import convolve_before_upsampling


def rewrite(module: GraphModule, is_eager: bool = False) -> list[NormReport]:
    """Changes the graph in place, and those inside it, such as a checkpointed block's."""
    return rewrite_unless(module, None, is_eager)


def rewrite_unless(module: GraphModule, obstacle: str | None, is_eager: bool) -> list[NormReport]:
    graph, layouts = module.graph, LayoutKeeper(module.graph)
    obstacle = obstacle or obstacle_in(graph)
    inner = [child for child in module.children() if isinstance(child, GraphModule)]
    reports = [report for child in inner for report in rewrite_unless(child, obstacle, is_eager)]
    if obstacle is not None:
        norms = ((module_path(node), read_norm(node)) for node in graph.nodes)
        return reports + [NormReport(path, norm.kind, (), obstacle) for path, norm in norms if norm is not None]

    merge_chunks(graph)
    remove_no_ops(graph, layouts, is_eager)
    upsample_repeated_channels(graph, layouts)
    writes = last_writes(graph)
    convolve_before_upsampling(graph, writes, layouts)
    shuffle_to_channels_last(graph, writes, layouts)

    def put_in(fusion: Fusion) -> Node:
        results = replace(fusion)
        layouts.results.update(results)
        if is_eager and fusion.next_cache is not None:
            layouts.caches.add(results[-1])
        return results[0]

    outputs: dict[Node, int] = {}  # The index of each one's report.
    for node in list(graph.nodes):
        norm = None if node._erased else read_norm(node)
        if norm is None:
            if not node._erased and (missed := missed_norm(node)):
                reports.append(NormReport(module_path(node), missed[0], (), missed[1]))
            continue
        path, reason = module_path(node), reason_to_leave(norm)
        if reason is None:
            fusion = Fusion(norm, writes, is_eager)
            outputs[put_in(fusion)] = len(reports)
        reports.append(NormReport(path, norm.kind, () if reason else tuple(fusion.parts), reason))
    passes = []
    for fusion in pointwise_fusions(graph, writes, is_eager):
        passes.append(NormReport(module_path(fusion.norm), "pass", tuple(fusion.parts), None))
        put_in(fusion)
    reports += passes[::-1]
    for y in fork_outputs(outputs, is_eager):
        report = reports[outputs[y]]
        reports[outputs[y]] = report._replace(fused=(*report.fused, "second gradient"))
    layouts.finish()
    restore_gradients(graph, layouts.results | layouts.affected, is_eager)
    count_together(graph)
    module.graph.lint()
    module.recompile()
    return reports


def backend(
    module: GraphModule, inputs: Sequence[Any], mode: str | None = None, options: dict[str, Any] | None = None
) -> Any:
    """`mode` and `options` are Inductor's."""
    reports = rewrite(module)
    copies = list(copies_left(module))
    settings = {**torch._inductor.list_mode_options(mode or "default"), **(options or {})}
    compiled = compile_with_kernels(module, inputs, settings)
    COMPILED.add(reports, copies)  # Only now, since Inductor may send Dynamo back to trace again.
    return compiled


def eager_graph(module: GraphModule) -> Callable[..., Any]:
    """For a block of a converted model. A checkpoint, say, keeps its meaning only under a compiler."""
    for node in module.graph.nodes:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            raise NotImplementedError(f"it has a {node.target.name()}, which has to run as it was written")
    COMPILED.add(rewrite(module, is_eager=True), copies_left(module))
    move_detached_inputs(module)
    return prepared_at_first_call(module)
