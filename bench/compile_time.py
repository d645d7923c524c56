"""CPU seconds to compile a norm's forward and backward for one type, layout and activation, against an empty file
that includes cub/cub.cuh."""

import resource
import statistics
import subprocess
import tempfile
from itertools import product
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[1] / "include"
ROUNDS = 3
LAYOUTS = ("channels_last", "channels_first", "any_layout")
# An activation is part of each kernel, and batch norm with ReLU has the stashing ones too.
NORMS = (("group_norm", "silu"), ("group_norm", "identity"), ("batch_norm", "relu"))
CALLS = """
#include <normshift/NORM.cuh>
namespace ns = normshift;
bool step(ns::NORM_forward_args<__half> f, ns::NORM_backward_args<__half> b, ns::workspace w) {
  return ns::NORM_forward<ns::LAYOUT>(f, ns::ACTIVATION{}, w, nullptr).ok() &&
         ns::NORM_backward<ns::LAYOUT>(b, ns::ACTIVATION{}, w, nullptr).ok();
}
"""


def cpu_seconds(source: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "unit.cu").write_text(source)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            ["nvcc", "-std=c++17", "-O3", "-arch=sm_90", f"-I{INCLUDE}", "-c", "unit.cu"], cwd=folder, check=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    sources = {"cub/cub.cuh": "#include <cub/cub.cuh>\n"}
    for layout, (norm, activation) in product(LAYOUTS, NORMS):
        source = CALLS.replace("NORM", norm).replace("LAYOUT", layout).replace("ACTIVATION", activation)
        sources[f"{layout}, {norm}, {activation}"] = source
    # The files take turns, so that a machine whose speed drifts treats them alike.
    rounds = [[cpu_seconds(source) for source in sources.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(sources, medians, strict=True):
        print(f"{name:38}{seconds:5.1f} s, {seconds / medians[0]:.2f} times the first")


if __name__ == "__main__":
    main()
