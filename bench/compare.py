"""Times normshift, the floor, PyTorch eager, torch.compile and cuDNN's graph API on this card, and checks each result.

Prints the speed-ups, and leaves normshift.csv, peers.csv and speed.svg in the output folder.
"""

import argparse
import csv
import multiprocessing
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from peers import pytorch, turns
from peers.workload import Workload
from report import Row, report

COLUMNS = {"eager": "torch_eager_us", "compile": "torch_compile_us", "cudnn": "cudnn_graph_us"}


def time_passes(job: Workload, peer: str) -> dict[str, float]:
    if peer != "cudnn":
        return pytorch.time_passes(job, compiled=peer == "compile")
    from peers import cudnn_graph  # Only this peer needs its wheel.

    return cudnn_graph.time_passes(job)


def time_workload(row: Row, peers: Sequence[str]) -> list[Row]:
    if row["op"] not in pytorch.OPS:
        print(f"no peer is written for {row['op']}", file=sys.stderr)
        return []
    results: dict[str, Row] = {}
    for peer in peers:
        with turns.on_gpu():
            times = time_passes(Workload(row), peer)
        for direction, time in times.items():
            results.setdefault(direction, {**row, "pass": direction})[COLUMNS[peer]] = f"{time:.2f}"
    return list(results.values())


def time_peers(workloads: Path, peers: Sequence[str], workers: int, results: Path) -> None:
    context = multiprocessing.get_context("spawn")
    with (
        workloads.open(newline="", encoding="utf-8-sig") as source,
        results.open("w", newline="", buffering=1) as target,
        ProcessPoolExecutor(workers, context, turns.join, (context.Lock(),)) as pool,
    ):
        rows = csv.DictReader(source)
        columns = [*(rows.fieldnames or []), "pass", *(COLUMNS[peer] for peer in peers)]
        writer = csv.DictWriter(target, columns, lineterminator="\n")
        writer.writeheader()
        for passes in pool.map(partial(time_workload, peers=peers), rows):
            writer.writerows(passes)


def main() -> None:
    bench = Path(__file__).resolve().parent
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a folder")
    parser.add_argument("--program", type=Path, default=bench.parent / "build/bench/bench/normshift_bench")
    parser.add_argument("--workloads", type=Path, default=bench / "workloads.csv")
    parser.add_argument("--kernels", default="constant_shapes", help="as normshift_bench takes it")
    parser.add_argument("--peers", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    parser.add_argument("--workers", type=int, default=2, help="each holds one workload's tensors on the GPU")
    options = parser.parse_args()
    if not options.program.is_file():
        parser.error(f"{options.program} is missing: build it with `cmake --workflow --preset bench`")

    options.output.mkdir(parents=True, exist_ok=True)
    ours, peers = options.output / "normshift.csv", options.output / "peers.csv"
    flags = (f"--workloads={options.workloads}", f"--kernels={options.kernels}", f"--csv={ours}")
    subprocess.run([options.program.resolve(), *flags], check=True)
    time_peers(options.workloads, options.peers, options.workers, peers)
    report(ours, [peers], options.output / "speed.svg", torch.cuda.get_device_name())


if __name__ == "__main__":
    main()
