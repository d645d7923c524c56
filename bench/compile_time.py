"""CPU seconds to compile group norm forward and backward for one type, layout and activation, against an empty file
that includes cub/cub.cuh."""

import resource
import subprocess
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[1] / "include"
CALLS = """
#include <normshift/group_norm.cuh>
namespace ns = normshift;
bool step(ns::group_norm_forward_args<__half> f, ns::group_norm_backward_args<__half> b, ns::workspace w) {
  return ns::group_norm_forward<ns::LAYOUT>(f, ns::silu{}, w, nullptr).ok() &&
         ns::group_norm_backward<ns::LAYOUT>(b, ns::silu{}, w, nullptr).ok();
}
"""


def cpu_seconds(source: str) -> float:
    """The least of three compilations."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "unit.cu").write_text(source)
        for _ in range(3):
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            subprocess.run(
                ["nvcc", "-std=c++17", "-O3", "-arch=sm_90", f"-I{INCLUDE}", "-c", "unit.cu"], cwd=folder, check=True
            )
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def main() -> None:
    baseline = cpu_seconds("#include <cub/cub.cuh>\n")
    print(f"cub/cub.cuh     {baseline:5.1f} s")
    for layout in ("channels_last", "channels_first"):
        seconds = cpu_seconds(CALLS.replace("LAYOUT", layout))
        print(f"{layout:16}{seconds:5.1f} s, {seconds / baseline:.2f} times that")


if __name__ == "__main__":
    main()
