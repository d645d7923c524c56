"""From tensors to the structs of the C library, and the call."""

import functools
from pathlib import Path

import normshift_ctypes as c
import torch
from torch import Tensor

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
VIEWS = frozenset(("x", "y", "dy", "dx", "residual", "dresidual"))


@functools.cache
def library() -> c.Library:
    return c.Library(str(Path(__file__).with_name("libnormshift_c.so")))


def statistic_dtype(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def view(tensor: Tensor) -> c.Tensor:
    return c.describe(tensor.data_ptr(), tensor.shape, tensor.stride())


def dtype_number(tensor: Tensor) -> int:
    if tensor.dtype not in DTYPES:
        raise TypeError(f"normshift takes floating-point tensors, not {tensor.dtype}")
    return DTYPES.index(tensor.dtype)


def launch(name: str, args: c.Norm | c.Shift, device: torch.device) -> None:
    if device.type != "cuda":
        raise ValueError(f"normshift takes CUDA tensors, and this one is on {device}")
    with torch.cuda.device(device):
        args.stream = torch.cuda.current_stream().cuda_stream
        library().call(name, args)


def check_operand(name: str, tensor: Tensor, x: Tensor) -> None:
    """What the C library cannot see from a pointer."""
    if tensor.device != x.device:
        raise ValueError(f"{name} is on {tensor.device} but x is on {x.device}")
    if name in VIEWS and tensor.dtype != x.dtype:
        raise TypeError(f"{name} is {tensor.dtype} but x is {x.dtype}")
    if name not in VIEWS and not tensor.is_contiguous():
        raise ValueError(f"{name} must be contiguous")
    if name in ("gamma", "beta", "running_mean", "running_var") and x.dim() > 1 and tensor.numel() != x.shape[1]:
        raise ValueError(f"{name} has {tensor.numel()} values but x has {x.shape[1]} channels")


def run_norm(name: str, x: Tensor, activation: str = "identity", **fields: Tensor | float | None) -> None:
    """Calls normshift_<name>. The keywords are fields of `normshift_norm`."""
    args = c.Norm(dtype=dtype_number(x), activation=c.ACTIVATIONS.index(activation), x=view(x))
    for field, value in fields.items():
        if isinstance(value, Tensor):
            check_operand(field, value, x)
            setattr(args, field, view(value) if field in VIEWS else value.data_ptr())
        elif value is not None:
            setattr(args, field, value)

    parameters = {value.dtype for value in (fields.get("gamma"), fields.get("beta")) if isinstance(value, Tensor)}
    if len(parameters) > 1 or not parameters <= {x.dtype, torch.float32}:
        raise TypeError(f"weight and bias must both be {x.dtype} or both be torch.float32")
    args.float_parameters = torch.float32 in parameters
    args.workspace_bytes = library().workspace_bytes(args)
    workspace = torch.empty(args.workspace_bytes, dtype=torch.uint8, device=x.device)
    args.workspace = workspace.data_ptr()
    launch(name, args, x.device)
