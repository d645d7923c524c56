"""Shift as a `torch.library` operator. Its gradient is the same operator, reversed."""

from typing import Any

import normshift_ctypes as c
import torch
from torch import Tensor

from . import native


@torch.library.custom_op("normshift::shift", mutates_args=())
def shift(x: Tensor, pattern: str, size: int, dilation: int, axis: int, reverse: bool) -> Tensor:
    y = torch.empty_like(x)
    args = c.Shift(
        native.dtype_number(x.dtype), c.PATTERNS.index(pattern), size, dilation, axis, native.view(x), native.view(y)
    )
    native.launch("shift_backward" if reverse else "shift_forward", args, x.device)
    return y


def save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.settings = (*inputs[1:5], not inputs[5])


shift.register_fake(lambda x, *_: torch.empty_like(x))
shift.register_autograd(lambda ctx, dy: (shift(dy, *ctx.settings), *[None] * 5), setup_context=save_for_backward)
