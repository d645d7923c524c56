"""CPU seconds to compile a group norm's forward and backward under each kind of tag, against an empty file that
includes cub/cub.cuh."""

import resource
import statistics
import subprocess
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[1] / "include"
ROUNDS = 3
TAGS = ("only<channels_last>", "only<channels_last, stages::residual>", "channels_last", "with_fusions<channels_last>")
CALLS = """
#include <normshift/fusions.cuh>
#include <normshift/group_norm.cuh>
#include <normshift/stages.cuh>
using namespace normshift;
bool step(group_norm_forward_args<__half> f, group_norm_backward_args<__half> b, workspace w) {
  return group_norm_forward<TAG>(f, silu{}, w, nullptr).ok() && group_norm_backward<TAG>(b, silu{}, w, nullptr).ok();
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
    sources = {"cub/cub.cuh": "#include <cub/cub.cuh>\n"} | {tag: CALLS.replace("TAG", tag) for tag in TAGS}
    # The files take turns, so that a machine whose speed drifts treats them alike.
    rounds = [[cpu_seconds(source) for source in sources.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(sources, medians, strict=True):
        print(f"{name:38}{seconds:5.1f} s, {seconds / medians[0]:.2f} times the first")


if __name__ == "__main__":
    main()
