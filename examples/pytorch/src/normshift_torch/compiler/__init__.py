"""torch.compile(model, backend="normshift"): rewrites the norms of Dynamo's graph, and hands the rest to Inductor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from ..report import COMPILED, NormReport
from .layouts import LayoutKeeper
from .matching import Fusion
from .nodes import module_path
from .norms import read_norm, reason_to_leave
from .replacing import replace


def rewrite(module: GraphModule) -> list[NormReport]:
    """Changes the graph in place, and those inside it, such as a checkpointed block's."""
    reports = [report for inner in module.children() if isinstance(inner, GraphModule) for report in rewrite(inner)]
    layouts = LayoutKeeper(module.graph)
    for node in list(module.graph.nodes):
        norm = read_norm(node)
        if norm is None:
            continue
        path, reason = module_path(node), reason_to_leave(norm)
        if reason is None:
            fusion = Fusion(norm)
            layouts.note(replace(fusion))
        reports.append(NormReport(path, norm.kind, () if reason else tuple(fusion.parts), reason))
    layouts.finish()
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
