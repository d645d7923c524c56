"""Times PyTorch, eager and compiled, and cuDNN's graph API on a workloads file, by the method of normshift_bench."""

import argparse
import csv
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from peers import pytorch
from peers.workload import Workload

COLUMNS = {"eager": "torch_eager_us", "compile": "torch_compile_us", "cudnn": "cudnn_graph_us"}


def time_passes(job: Workload, mode: str) -> dict[str, float]:
    if mode != "cudnn":
        return pytorch.time_passes(job, compiled=mode == "compile")
    from peers import cudnn_graph  # Only this mode needs its wheel.

    return cudnn_graph.time_passes(job)


def time_workload(job: Workload, modes: Sequence[str]) -> list[dict[str, str]]:
    results: dict[str, dict[str, str]] = {}
    for mode in modes:
        for direction, time in time_passes(job, mode).items():
            results.setdefault(direction, {**job.row, "pass": direction})[COLUMNS[mode]] = f"{time:.2f}"
    return list(results.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=Path, default=Path(__file__).with_name("workloads.csv"))
    parser.add_argument("--csv", type=Path, required=True)
    parser.add_argument("--models", nargs="+", help="only the rows with these values of `model`")
    parser.add_argument("--modes", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    options = parser.parse_args()

    with (
        options.workloads.open(newline="", encoding="utf-8-sig") as source,
        options.csv.open("w", newline="") as target,
    ):
        rows = csv.DictReader(source)
        columns = [*(rows.fieldnames or []), "pass", *(COLUMNS[mode] for mode in options.modes)]
        writer = csv.DictWriter(target, columns, lineterminator="\n")
        writer.writeheader()
        with torch.cuda.stream(torch.cuda.Stream()):
            for row in (row for row in rows if not options.models or row["model"] in options.models):
                if row["op"] in pytorch.OPS:
                    writer.writerows(time_workload(Workload(row), options.modes))
                    target.flush()
                else:
                    print(f"line {rows.line_num}: no peer is written for {row['op']}", file=sys.stderr)


if __name__ == "__main__":
    main()
