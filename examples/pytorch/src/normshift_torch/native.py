"""From tensors to the structs of the C library, and the call."""

import ctypes
import functools
from pathlib import Path
from typing import NamedTuple

import normshift_ctypes as c
import torch
from torch import Tensor

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
VIEWS = frozenset(("x", "y", "dy", "dx", "residual", "dresidual"))

# All that a call depends on in a tensor, but for its address: type, device, shape, strides, and if it is contiguous.
Outline = tuple[torch.dtype, torch.device, torch.Size, tuple[int, ...], bool]


class PreparedNorm(NamedTuple):
    args: c.Norm
    address_slots: list[int]  # For each tensor, the 8-byte word of the struct that takes its address.


@functools.cache
def library() -> c.Library:
    return c.Library(str(Path(__file__).with_name("libnormshift_c.so")))


def statistic_dtype(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def view(tensor: Tensor) -> c.Tensor:
    return c.describe(tensor.data_ptr(), tensor.shape, tensor.stride())


def dtype_number(dtype: torch.dtype) -> int:
    if dtype not in DTYPES:
        raise TypeError(f"normshift takes floating-point tensors, not {dtype}")
    return DTYPES.index(dtype)


def launch(name: str, args: c.Norm | c.Shift, device: torch.device) -> None:
    if device.type != "cuda":
        raise ValueError(f"normshift takes CUDA tensors, and this one is on {device}")
    with torch.cuda.device(device.index):
        # As torch.compile does, since making a Stream object takes longer than the call.
        args.stream = torch._C._cuda_getCurrentRawStream(device.index)
        library().call(name, args)


def check_operand(name: str, operand: Outline, x: Outline) -> None:
    """What the C library cannot see from a pointer."""
    dtype, device, shape, _, contiguous = operand
    x_dtype, x_device, x_shape, _, _ = x
    if device != x_device:
        raise ValueError(f"{name} is on {device} but x is on {x_device}")
    if name in VIEWS and dtype != x_dtype:
        raise TypeError(f"{name} is {dtype} but x is {x_dtype}")
    if name not in VIEWS and not contiguous:
        raise ValueError(f"{name} must be contiguous")
    if name in ("gamma", "beta", "running_mean", "running_var") and len(x_shape) > 1 and shape.numel() != x_shape[1]:
        raise ValueError(f"{name} has {shape.numel()} values but x has {x_shape[1]} channels")


@functools.lru_cache(maxsize=1024)
def prepare_norm(
    activation: str, outlines: tuple[tuple[str, Outline], ...], numbers: tuple[tuple[str, float], ...]
) -> PreparedNorm:
    """Checks a call and fills in all but its addresses. In Python that takes longer than a small norm runs."""
    tensors = dict(outlines)
    dtype = tensors["x"][0]
    args = c.Norm(dtype=dtype_number(dtype), activation=c.ACTIVATIONS.index(activation), **dict(numbers))
    for field, outline in outlines:
        check_operand(field, outline, tensors["x"])
        if field in VIEWS:
            setattr(args, field, c.describe(0, outline[2], outline[3]))

    parameters = {tensors[field][0] for field in ("gamma", "beta") if field in tensors}
    if len(parameters) > 1 or not parameters <= {dtype, torch.float32}:
        raise TypeError(f"weight and bias must both be {dtype} or both be torch.float32")
    args.float_parameters = torch.float32 in parameters
    args.workspace_bytes = library().workspace_bytes(args)
    return PreparedNorm(args, [getattr(c.Norm, field).offset // ctypes.sizeof(ctypes.c_void_p) for field in tensors])


def run_norm(name: str, x: Tensor, activation: str, tensors: dict[str, Tensor | None], **numbers: float) -> None:
    """Calls normshift_<name>. The keys and keywords are fields of `normshift_norm`."""
    given = [("x", x), *[(field, tensor) for field, tensor in tensors.items() if tensor is not None]]
    outlines = [(field, (t.dtype, t.device, t.shape, t.stride(), t.is_contiguous())) for field, t in given]
    prepared = prepare_norm(activation, tuple(outlines), tuple(numbers.items()))
    args = c.Norm.from_buffer_copy(prepared.args)
    words = memoryview(args).cast("B").cast("P")
    for slot, (_, tensor) in zip(prepared.address_slots, given, strict=True):
        words[slot] = tensor.data_ptr()
    workspace = x.new_empty(args.workspace_bytes, dtype=torch.uint8)
    args.workspace = workspace.data_ptr()
    launch(name, args, x.device)
