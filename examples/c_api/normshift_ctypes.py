"""The structs and functions of normshift_c.h, for ctypes."""

import ctypes
from collections.abc import Sequence
from ctypes import c_double, c_int32, c_int64, c_size_t, c_void_p

DTYPES = ("f16", "bf16", "f32", "f64")
ACTIVATIONS = ("identity", "relu", "leaky_relu", "relu6", "silu", "gelu", "gelu_tanh", "hardswish", "mish")
PATTERNS = ("shiftnet", "temporal", "axial", "four_way")
MAX_RANK = 5


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("rank", c_int32), ("sizes", c_int64 * MAX_RANK), ("strides", c_int64 * MAX_RANK))


def describe(address: int, sizes: Sequence[int], strides: Sequence[int]) -> Tensor:
    """A rank above five is kept, for the call to report."""
    return Tensor(address, len(sizes), tuple(sizes[:MAX_RANK]), tuple(strides[:MAX_RANK]))


class Norm(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("dtype", "float_parameters", "activation", "frozen_statistics")),
        *((name, Tensor) for name in ("x", "y", "dy", "dx", "residual", "dresidual")),
        ("groups", c_int64),
        ("epsilon", c_double),
        ("momentum", c_double),
        *((name, c_void_p) for name in ("gamma", "beta", "dgamma", "dbeta")),
        *((name, c_void_p) for name in ("mean", "rstd", "running_mean", "running_var", "moments", "sums")),
        ("parts", c_int64),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("stream", c_void_p),
    )


class Shift(ctypes.Structure):
    _fields_ = (
        ("dtype", c_int32),
        ("pattern", c_int32),
        *((name, c_int64) for name in ("size", "dilation", "axis")),
        ("source", Tensor),
        ("target", Tensor),
        ("stream", c_void_p),
    )


class Library:
    def __init__(self, path: str) -> None:
        self._functions = ctypes.CDLL(path)
        self._functions.normshift_last_error.restype = ctypes.c_char_p
        self._functions.normshift_workspace_bytes.restype = c_size_t

    def workspace_bytes(self, args: Norm) -> int:
        return int(self._functions.normshift_workspace_bytes(ctypes.byref(args)))

    def call(self, name: str, args: Norm | Shift) -> None:
        """Calls normshift_<name>, and raises its message if it fails."""
        if getattr(self._functions, "normshift_" + name)(ctypes.byref(args)) != 0:
            raise RuntimeError(f"{name}: {self._functions.normshift_last_error().decode()}")
