"""Times random combinations of stages on layers of real sizes, in floors, and checks each against float32."""

import argparse
import math
import multiprocessing
import os
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from normshift_torch import _operators, functional  # type: ignore[attr-defined]
from peers.timer import copies_for_cold_cache, floor_for, microseconds
from torch import Tensor

# Channels, and the spatial sizes that models have with them.
LAYERS = [
    (64, 56, 56), (128, 28, 28), (256, 14, 14), (512, 7, 7), (320, 64, 64), (640, 32, 32), (1280, 16, 16), (1280, 8, 8),
    (128, 256, 256), (512, 64, 64), (96, 4, 120, 208), (192, 2, 60, 104), (256, 6, 64, 96), (32, 32, 32, 32),
    (768,), (4096,),
]  # fmt: skip


class Problem(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    is_channels_last: bool
    norm: str  # group, frame, pixel, batch or none.
    stages: tuple[str, ...]

    def __str__(self) -> str:
        layout = "channels_last" if self.is_channels_last else "channels_first"
        return ",".join((self.norm, layout, str(self.dtype)[6:], "x".join(map(str, self.shape)), " ".join(self.stages)))

    def is_trained(self) -> bool:
        return not {"cache", "upsampling", "fp8"}.intersection(self.stages)

    def tensor(self, shape: Any) -> Tensor:
        order = [0, *range(2, len(shape)), 1] if self.is_channels_last else list(range(len(shape)))
        empty = torch.empty_permuted(shape, order, dtype=self.dtype, device="cuda")
        return empty.normal_().requires_grad_(self.is_trained())

    def keywords(self) -> dict[str, Any]:
        """Those of `normshift_torch.functional`, with new tensors."""
        (samples, channels, *plane), has = self.shape, self.stages.__contains__
        small = (
            [samples, channels, *plane[:-2], *(size // 2 for size in plane[-2:])] if has("upsampling") else self.shape
        )
        join = channels // 32 * 16 if has("join") else channels
        rows = [samples if self.norm in ("group", "none") else 1, channels]
        shapes: dict[str, Any] = {"input": [samples, join, *plane], "weight": [channels], "bias": [channels]}
        shapes |= {"x2": [samples, channels - join, *plane]} if has("join") else {}
        shapes |= {name: small for name in ("skip", "scale_map", "shift_map", "residual") if has(name)}
        shapes |= {name: rows for name in ("input_bias", "scale", "shift") if has(name)}
        shapes |= {"cache": [samples, channels, 2, *plane[1:]]} if has("cache") else {}
        settings: dict[str, dict[str, Any]] = {
            "sum": {"return_sum": True},
            "rms": {"subtract_mean": False},
            "silu": {"activation": "silu"},
            "relu": {"activation": "relu"},
            "upsampling": {
                "upsample": (1, 2, 2)[-len(plane) :],
                "upsampled": ("skip", "scale_map", "shift_map", "residual"),
            },
            "border": {"pad": (1,) * 2 * len(plane)},
            "replicate": {"padding_mode": "replicate"},
            "cache": {"pad": (1, 1, 1, 1, 2, 0), "return_cache": 2},
            "fp8": {"out_dtype": torch.float8_e4m3fn},
            "bfloat16": {"out_dtype": torch.bfloat16},
            "mean": {"return_mean": True},
        }
        chosen: dict[str, Any] = {
            name: self.tensor(shape if len(shape) > 1 else [1, *shape]) for name, shape in shapes.items()
        }
        for stage in self.stages:
            chosen |= settings.get(stage, {})
        return chosen | {
            name: chosen[name][0].detach().requires_grad_(self.is_trained()) for name in ("weight", "bias")
        }

    def run(self, keywords: dict[str, Any]) -> tuple[Tensor, ...]:
        forms: dict[str, Callable[..., Any]] = {
            "group": partial(functional.group_norm, num_groups=32),
            "frame": partial(functional.group_norm, num_groups=32, sample_axes=1),
            "pixel": partial(functional.group_norm, num_groups=1, sample_axes=len(self.shape) - 2),
            "batch": partial(functional.batch_norm, running_mean=None, running_var=None, training=True),
            "none": functional.without_norm,
        }
        outputs = forms[self.norm](**keywords)
        return outputs if isinstance(outputs, tuple) else (outputs,)


def draw_problem(draw: random.Random) -> Problem:
    channels, *plane = draw.choice(LAYERS)
    dtype = draw.choice((torch.bfloat16, torch.float16, torch.float32))
    samples = math.ceil(2 ** draw.uniform(23, 26) / (channels * math.prod(plane) * dtype.itemsize))
    norm = draw.choice(["pixel"] + ["group", "group", "batch", "none"] * bool(plane) + ["frame"] * (len(plane) == 3))
    stages = [draw.choice(("silu", "relu"))]

    def maybe(stage: str, is_possible: object = True) -> bool:
        stages.extend([stage] * (bool(is_possible) and draw.random() < 0.2))
        return stage in stages

    for stage in ("skip", "sum", "input_bias", "scale", "shift"):
        maybe(stage, norm != "batch")
    has_whole_input = any([maybe("scale_map"), maybe("shift_map"), maybe("residual"), "skip" in stages])
    maybe("rms", norm not in ("batch", "none"))
    if not maybe(
        "upsampling", has_whole_input and plane and plane[-1] % 2 == 0 and (norm != "pixel" or channels <= 1024)
    ):
        maybe("join", norm != "batch" and "skip" not in stages)
    if maybe("border", plane):
        maybe("replicate", "join" not in stages)
    has_cache = maybe("cache", len(plane) == 3 and norm != "batch")
    if not (has_cache or maybe("bfloat16", dtype == torch.float32) or maybe("fp8") or "border" in stages):
        maybe("mean", norm in ("group", "batch", "none"))
    return Problem((samples, channels, *plane), dtype, draw.random() < 0.6, norm, tuple(stages))


def passes_of(problem: Problem, keywords: dict[str, Any]) -> list[Callable[[], tuple[Tensor, ...]]]:
    forward = partial(problem.run, keywords)
    if not problem.is_trained():
        return [forward]
    outputs, inputs = forward(), [each for each in keywords.values() if isinstance(each, Tensor)]
    arriving = [y.detach().clone() for y in outputs]
    return [forward, partial(torch.autograd.grad, outputs, inputs, arriving, retain_graph=True)]


def error_of(problem: Problem, keywords: dict[str, Any], y: Tensor) -> float:
    """Of y. A subclass has torch's own operators do the work."""

    class Unfused(Tensor):
        pass

    wide = {
        name: each.detach().float().as_subclass(Unfused) if isinstance(each, Tensor) else each
        for name, each in keywords.items()
    }
    exact = problem.run(wide | {"out_dtype": None})[0].as_subclass(Tensor)
    return float(torch.dist(y.detach().float(), exact) / exact.norm())


def rows_for(problem: Problem) -> Iterator[str]:
    copies = copies_for_cold_cache(math.prod(problem.shape) * problem.dtype.itemsize)
    sets = [problem.keywords() for _ in range(copies)]
    passes = [passes_of(problem, keywords) for keywords in sets]
    outputs, inputs = passes[0][0](), {name: each.nbytes for name, each in sets[0].items() if isinstance(each, Tensor)}
    forward = sum(inputs.values()) + sum(y.nbytes for y in outputs)
    # Backward reads the sum in place of x and the skip, which share dx, and writes a gradient for each other input.
    backward = forward + sum(inputs.values()) - 2 * inputs.get("skip", 0)
    error = error_of(problem, sets[0], outputs[0])
    for number, (direction, moved) in enumerate((("forward", forward), ("backward", backward))[: len(passes[0])]):
        passes[0][number]()
        floor, own = floor_for(moved, copies), microseconds([each[number] for each in passes])
        yield f"{problem},{direction},{floor:.2f},{own:.2f},{own / floor:.2f},{error:.1e}"


def compile_kernels(problems: list[Problem]) -> None:
    """Into the cache. NVRTC's locks keep the threads of one process from using many cores."""
    torch.autograd.set_multithreading_enabled(False)
    _operators.compile_side_by_side(lambda: [len(passes_of(each, each.keywords())[-1]()) for each in problems])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw = random.Random(options.seed)
    problems = [draw_problem(draw) for _ in range(options.problems)]

    workers = min(len(os.sched_getaffinity(0)), 16)
    with multiprocessing.get_context("spawn").Pool(workers) as pool:
        pool.map(compile_kernels, [problems[first::workers] for first in range(workers)])
    torch.autograd.set_multithreading_enabled(False)
    torch.cuda.set_stream(torch.cuda.Stream())
    print("norm,layout,dtype,shape,stages,pass,floor_us,normshift_us,floors,error", flush=True)
    for problem in problems:
        print(*rows_for(problem), sep="\n", flush=True)
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
