"""A row of a workloads file, its tensors, and the way that normshift_bench times a call."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .timer import copies_for_cold_cache, microseconds

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}


class Workload:
    def __init__(self, row: dict[str, str]) -> None:
        self.row, self.op, self.layout, self.activation = row, row["op"], row["layout"], row["activation"]
        if row.get("stages") or self.layout.startswith("chunk"):
            raise SystemExit("the peers take neither the column `stages` nor a chunk of x")
        self.dtype = DTYPES[row["dtype"]]
        self.sizes = [int(row["n"]), int(row["c"]), *map(int, row["spatial"].split("x"))]
        self.channels = self.sizes[1]
        self.has_residual = bool(int(row["residual"] or 0))
        self.trains = self.op not in ("batch_norm_inference", "shift")  # The backward of a shift is another shift.
        self.is_mixed = "_to_" in self.layout
        self.y_is_last = self.layout.endswith("last")
        self.sets = copies_for_cold_cache(math.prod(self.sizes) * self.dtype.itemsize)

    def dense(self, last: bool, border: int = 0, offset: int = 0) -> Tensor:
        samples, channels, *plane = *self.sizes[:2], *(size + 2 * border for size in self.sizes[2:])
        flat = torch.randn(offset + samples * channels * math.prod(plane), device="cuda", dtype=self.dtype)[offset:]
        return flat.view(samples, *plane, channels).movedim(-1, 1) if last else flat.view(samples, channels, *plane)

    def x(self) -> Tensor:
        last = self.y_is_last != self.is_mixed
        if self.layout.startswith("crop"):
            return self.dense(last, border=1)[(slice(None),) * 2 + (slice(1, -1),) * (len(self.sizes) - 2)]
        return self.dense(last, offset=int(self.layout.startswith("strided")))

    def dy(self) -> Tensor:
        if self.layout.startswith("broadcast"):
            return torch.randn((), device="cuda", dtype=self.dtype).expand(self.sizes)
        return self.dense(self.y_is_last, border=int(self.layout.startswith("padded")))

    def check(self, name: str, got: Tensor, wanted: Tensor) -> None:
        """By the mean error, since rounding opens a few of ReLU's gates in one peer and not in another."""
        error, size = (each.abs().mean(dtype=torch.float32).item() for each in (got - wanted, wanted))
        if not error <= 0.02 * max(size, 0.1):  # A gradient may cancel to nothing.
            raise RuntimeError(f"{name} differs from eager PyTorch's for {self.row}")

    def microseconds(self, call: Callable[[int], Any]) -> float:
        """With one call for each set of buffers."""
        call(0)
        return microseconds([partial(call, index) for index in range(self.sets)])
