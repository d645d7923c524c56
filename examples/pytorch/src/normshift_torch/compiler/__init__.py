"""torch.compile(model, backend="normshift"): rewrites the norms of Dynamo's graph, and hands the rest to Inductor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..report import COMPILED, NormReport
from .counters import count_together
from .forking import fork_outputs
from .layouts import LayoutKeeper
from .matching import Fusion
from .no_ops import remove_no_ops
from .nodes import module_path, written_storages
from .norms import read_norm, reason_to_leave
from .replacing import replace


def rewrite(module: GraphModule) -> list[NormReport]:
    """Changes the graph in place, and those inside it, such as a checkpointed block's."""
    reports = [report for inner in module.children() if isinstance(inner, GraphModule) for report in rewrite(inner)]
    graph, layouts = module.graph, LayoutKeeper(module.graph)
    remove_no_ops(graph, layouts)
    written = written_storages(graph)
    outputs: dict[Node, int] = {}  # The index of each one's report.
    for node in list(graph.nodes):
        norm = read_norm(node)
        if norm is None:
            continue
        path, reason = module_path(node), reason_to_leave(norm)
        if reason is None:
            fusion = Fusion(norm, written)
            results = replace(fusion)
            outputs[results[0]] = len(reports)
            for result in results:
                layouts.note(result)
        reports.append(NormReport(path, norm.kind, () if reason else tuple(fusion.parts), reason))
    for y in fork_outputs(outputs, written_storages(graph)):
        report = reports[outputs[y]]
        reports[outputs[y]] = report._replace(fused=(*report.fused, "second gradient"))
    layouts.finish()
    count_together(graph)
    module.graph.lint()
    module.recompile()
    return reports


def backend(
    module: GraphModule, inputs: Sequence[Any], mode: str | None = None, options: dict[str, Any] | None = None
) -> Any:
    """`mode` and `options` are Inductor's."""
    reports = rewrite(module)
    settings = {**torch._inductor.list_mode_options(mode or "default"), **(options or {})}
    compiled = torch._inductor.compile(module, list(inputs), settings)
    COMPILED.extend(reports)  # Only now, since Inductor may send Dynamo back to trace again.
    return compiled
