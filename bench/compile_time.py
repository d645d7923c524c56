"""CPU seconds to compile group norm forward and backward for one type, layout and activation, against an empty file
that includes cub/cub.cuh."""

import resource
import statistics
import subprocess
import tempfile
from itertools import product
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[1] / "include"
ROUNDS = 3
CALLS = """
#include <normshift/group_norm.cuh>
namespace ns = normshift;
bool step(ns::group_norm_forward_args<__half> f, ns::group_norm_backward_args<__half> b, ns::workspace w) {
  return ns::group_norm_forward<ns::LAYOUT>(f, ns::ACTIVATION{}, w, nullptr).ok() &&
         ns::group_norm_backward<ns::LAYOUT>(b, ns::ACTIVATION{}, w, nullptr).ok();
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
    # Only ReLU and the identity have the stashing builds.
    for layout, activation in product(("channels_last", "channels_first", "any_layout"), ("silu", "identity")):
        sources[f"{layout}, {activation}"] = CALLS.replace("LAYOUT", layout).replace("ACTIVATION", activation)
    # The files take turns, so that a machine whose speed drifts treats them alike.
    rounds = [[cpu_seconds(source) for source in sources.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(sources, medians, strict=True):
        print(f"{name:26}{seconds:5.1f} s, {seconds / medians[0]:.2f} times the first")


if __name__ == "__main__":
    main()
