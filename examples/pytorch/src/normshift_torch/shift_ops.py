"""Shift: the operator where it has a kernel, and otherwise torch's padding."""

from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from .operators import has_kernel, ops

PATTERNS = ("shiftnet", "temporal", "axial", "four_way")
shift = ops.shift.default


def offset_of(channel: int, channels: int, axes: int, pattern: str, size: int, dilation: int, axis: int) -> list[int]:
    """By spatial axis, as docs/shift.md has them."""
    offset = [0] * (axes + 1)  # The first stands for the height of a tensor that has none.
    run = channels // size
    if pattern == "shiftnet" and channel < channels - channels % size**2:
        offset[-2:] = (dilation * (place % size - size // 2) for place in (channel // size, channel))
    elif pattern == "temporal" and channel < 2 * run:
        offset[1] = 1 if channel < run else -1
    elif pattern == "axial":
        offset[1 + axis] = dilation * (size // 2 - channel // -(-channels // size))
    elif pattern == "four_way" and channel < 4 * run:
        offset[-1 if channel < 2 * run else -2] = 1 if channel // run % 2 == 0 else -1
    return offset[1:]


def shift_by_padding(x: Tensor, pattern: str, size: int, dilation: int, axis: int) -> Tensor:
    axes = x.dim() - 2
    if pattern not in PATTERNS or size < 1 or dilation < 1 or axes < 1 or (pattern == "axial" and not 0 <= axis < axes):
        raise ValueError(f"no shift has pattern={pattern!r}, {size=}, {dilation=} and {axis=} on {axes} spatial axes")
    runs, first = [], 0
    for offset, same in groupby(
        offset_of(c, x.shape[1], axes, pattern, size, dilation, axis) for c in range(x.shape[1])
    ):
        count = len(list(same))
        moves = [max(-length, min(move, length)) for move, length in zip(offset, x.shape[2:], strict=True)]
        runs.append(functional.pad(x.narrow(1, first, count), [end for move in moves[::-1] for end in (-move, move)]))
        first += count
    return torch.cat(runs, 1) if runs else x.clone()


def apply_shift(input: Tensor, pattern: str = "shiftnet", size: int = 3, dilation: int = 1, axis: int = 0) -> Tensor:
    """`size` is the kernel size of "shiftnet", the shift size of "axial", and the divisor of the other patterns."""
    if not has_kernel(input):
        return shift_by_padding(input, pattern, size, dilation, axis)
    y: Tensor = shift(input, pattern, size, dilation, axis, False)
    return y
