"""Times PyTorch, eager and compiled, on a workloads file, by the method of normshift_bench."""

import argparse
import csv
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch.nn import functional

Row = dict[str, str]
Layer = Callable[..., Tensor]
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
REPLAYS = 15


def sizes_of(row: Row) -> list[int]:
    return [int(row["n"]), int(row["c"]), *map(int, row["spatial"].split("x"))]


def random_tensor(row: Row) -> Tensor:
    """The `strided_` layouts start one element past an aligned address."""
    sizes = sizes_of(row)
    skipped = int(row["layout"].startswith("strided"))
    flat = torch.randn(skipped + math.prod(sizes), device="cuda", dtype=DTYPES[row["dtype"]])[skipped:]
    if row["layout"].endswith("last"):
        return flat.view(sizes[0], *sizes[2:], sizes[1]).movedim(-1, 1)
    return flat.view(sizes)


def make_shift(row: Row) -> tuple[Layer, list[Tensor]]:
    """As a depthwise convolution whose kernels each have a single 1."""
    channels, size, dilation = int(row["c"]), int(row["kernel_size"]), int(row["dilation"])
    moved = channels - channels % size**2
    taps = [c % size**2 if c < moved else size // 2 * (size + 1) for c in range(channels)]
    kernels = torch.eye(size**2, device="cuda", dtype=DTYPES[row["dtype"]])[taps].view(channels, 1, size, size)
    return lambda x: functional.conv2d(x, kernels, padding=size // 2 * dilation, dilation=dilation, groups=channels), []


def make_norm(row: Row) -> tuple[Layer, list[Tensor]]:
    is_group = row["op"] == "group_norm"
    dtype = DTYPES[row["dtype"]] if is_group or row["dtype"] == "f64" else torch.float32
    gamma, beta, mean, variance = (torch.rand(int(row["c"]), device="cuda", dtype=dtype) for _ in range(4))
    activations: dict[str, Layer] = {
        "identity": lambda z: z,
        "gelu_tanh": lambda z: functional.gelu(z, approximate="tanh"),
    }
    activation: Layer = activations.get(row["activation"]) or getattr(functional, row["activation"])
    groups, training = int(row["groups"] or 0), row["op"] == "batch_norm"

    def layer(x: Tensor, residual: Tensor | None = None) -> Tensor:
        if is_group:
            z = functional.group_norm(x, groups, gamma, beta)
        else:
            z = functional.batch_norm(x, mean, variance, gamma, beta, training)
        return activation(z if residual is None else z + residual)

    return layer, [gamma.requires_grad_(), beta.requires_grad_()]


def microseconds(call: Callable[[int], Any], sets: int) -> float:
    """The median replay of a graph with one call for each set of buffers."""
    call(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        results = [call(index) for index in range(sets)]
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    del results
    return float(statistics.median(a.elapsed_time(b) for a, b in zip(marks, marks[1:], strict=False))) * 1000 / sets


def time_passes(row: Row, layer: Layer, parameters: Sequence[Tensor]) -> dict[str, float]:
    sets = min(max(math.ceil(2**27 / (math.prod(sizes_of(row)) * DTYPES[row["dtype"]].itemsize)), 2), 256)
    trains = row["op"] != "batch_norm_inference"
    tensors = 1 + int(row["residual"] or 0)
    inputs = [[random_tensor(row).requires_grad_(trains) for _ in range(tensors)] for _ in range(sets)]
    with torch.set_grad_enabled(trains):
        times = {"forward": microseconds(lambda index: layer(*inputs[index]), sets)}
    if trains:
        outputs = [(layer(*one), random_tensor(row)) for one in inputs]

        def backward(index: int) -> Any:
            y, dy = outputs[index]
            return torch.autograd.grad(y, [*inputs[index], *parameters], dy, retain_graph=True)

        times["backward"] = microseconds(backward, sets)
    return times


def time_workload(row: Row, modes: Sequence[str]) -> list[Row]:
    layer, parameters = make_shift(row) if row["op"] == "shift" else make_norm(row)
    results: dict[str, Row] = {}
    # With cuDNN on, a misaligned pointer ends in a CUDA error, so there PyTorch gets its own kernels.
    torch.backends.cudnn.enabled = not row["layout"].startswith("strided")
    for mode in modes:
        torch.compiler.reset()
        timed = torch.compile(layer, dynamic=False) if mode == "compile" else layer
        for direction, time in time_passes(row, timed, parameters).items():
            results.setdefault(direction, {**row, "pass": direction})[f"torch_{mode}_us"] = f"{time:.2f}"
    return list(results.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=Path, default=Path(__file__).with_name("workloads.csv"))
    parser.add_argument("--csv", type=Path, required=True)
    parser.add_argument("--models", nargs="+", help="only the rows with these values of `model`")
    parser.add_argument("--modes", nargs="+", choices=("eager", "compile"), default=("eager", "compile"))
    options = parser.parse_args()

    torch._functorch.config.donated_buffer = False  # Backward runs many times on one forward.
    with options.workloads.open(newline="") as source, options.csv.open("w", newline="") as target:
        rows = csv.DictReader(source)
        columns = [*(rows.fieldnames or []), "pass", *(f"torch_{mode}_us" for mode in options.modes)]
        writer = csv.DictWriter(target, columns, lineterminator="\n")
        writer.writeheader()
        with torch.cuda.stream(torch.cuda.Stream()):
            for row in rows:
                known = row["op"] in ("group_norm", "batch_norm", "batch_norm_inference", "shift")
                known &= row["layout"].startswith(("channels", "strided"))
                if known and (not options.models or row["model"] in options.models):
                    writer.writerows(time_workload(row, options.modes))
                    target.flush()


if __name__ == "__main__":
    main()
