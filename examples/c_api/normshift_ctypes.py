"""The structs and functions of normshift_c.h, for ctypes."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_char, c_double, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

DTYPES = ("f16", "bf16", "f32", "f64")
ACTIVATIONS = ("identity", "relu", "leaky_relu", "relu6", "silu", "gelu", "gelu_tanh", "hardswish", "mish")
PATTERNS = ("shiftnet", "temporal", "axial", "four_way", "offset_table")
SCHEDULES = ("automatic", "two_kernels", "block", "cluster", "grid")
PADDING_MODES = ("zeros", "replicate", "reflect")
Y_FORMATS = ("as_x", "f16", "bf16", "f32", "e4m3", "e5m2")
PHASES = ("forward", "backward", "moments", "merge", "apply", "backward_reduce", "backward_apply")
NORM_CALLS = (
    *(f"{norm}_norm_{phase}" for norm in ("group", "batch") for phase in PHASES),
    "batch_norm_inference",
    "variance_from_rstd",
)
SHIFT_CALLS = ("shift_forward", "shift_backward")
MAX_RANK = 5
ZERO = -0.0  # NORMSHIFT_ZERO


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("rank", c_int32), ("sizes", c_int64 * MAX_RANK), ("strides", c_int64 * MAX_RANK))


def describe(address: int, sizes: Sequence[int], strides: Sequence[int]) -> Tensor:
    """A rank above five is kept, for the call to report."""
    return Tensor(address, len(sizes), tuple(sizes[:MAX_RANK]), tuple(strides[:MAX_RANK]))


class Checked(ctypes.Structure):
    """ctypes would take a misspelt field as an attribute, and leave the real one at its default."""

    def __init__(self, *values: Any, **fields: Any) -> None:
        if unknown := [name for name in fields if not hasattr(type(self), name)]:
            raise TypeError(f"{type(self).__name__} has no field {unknown[0]}")
        super().__init__(*values, **fields)


class Norm(Checked):
    """`epsilon` and `momentum` start with the defaults of C++, so a 0 is taken as meant."""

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

    def __init__(self, *values: Any, **fields: Any) -> None:
        self.epsilon, self.momentum = 1e-5, 0.1
        super().__init__(*values, **fields)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, ZERO if name in ("epsilon", "momentum") and value == 0 else value)


class Shift(Checked):
    _fields_ = (
        ("dtype", c_int32),
        ("pattern", c_int32),
        *((name, c_int64) for name in ("size", "dilation", "axis")),
        ("source", Tensor),
        ("target", Tensor),
        ("stream", c_void_p),
    )


class Matrix(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("row_stride", c_int64))


class Report(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("schedule", "tuned", "variants")),
        ("workspace_bytes", c_size_t),
        ("text", c_char * 256),
    )


class Extras(Checked):
    """Fills in its own size. A pointer to a double may be given as a plain number."""

    def __init__(self, **fields: Any) -> None:
        for name in fields.keys() & {"negative_slope", "gradient_scale", "y_scale", "epsilon"}:
            if isinstance(fields[name], int | float):
                fields[name] = ctypes.pointer(c_double(fields[name]))
        super().__init__(size=ctypes.sizeof(type(self)), **fields)


class NormExtras(Extras):
    _fields_ = (
        ("size", c_size_t),
        *((name, Matrix) for name in ("bias", "scale", "shift", "dbias", "dscale", "dshift")),
        ("relu_mask", c_void_p),
        *((name, POINTER(c_double)) for name in ("negative_slope", "gradient_scale")),
        ("merged", c_void_p),
        ("report", POINTER(Report)),
        *(
            (name, c_int32)
            for name in ("residual_after_activation", "unbiased_variance", "population_running_variance")
        ),
        *((name, c_int32) for name in ("frozen_forward", "accumulate", "sum_parts", "schedule", "forbid_grid_barrier")),
        *((name, c_int32) for name in ("reserved_sms", "plan_variant", "batch_invariant", "sample_axes")),
        *((name, Tensor) for name in ("skip", "sum", "dy2", "dsum")),
        *((name, c_int64 * (MAX_RANK - 2)) for name in ("pad_before", "pad_after")),
        *((name, c_int32) for name in ("padding_mode", "keep_mean", "least_length")),
        *((name, c_int32) for name in ("prepare_only", "constant_shapes", "tune")),
        *((name, Tensor) for name in ("cache", "next_cache", "x2", "dx2")),
        *((name, Tensor) for name in ("scale_map", "shift_map", "dscale_map", "dshift_map")),
        *((name, c_int32) for name in ("scale_map_plus_one", "y_format")),
        ("y_scale", POINTER(c_double)),
        *((name, c_void_p) for name in ("y_device_scale", "amax")),
        ("plane_mean", Matrix),
        *((name, c_int32) for name in ("dy_format", "no_norm")),
        *((f"{name}_upsampling", c_int32 * 3) for name in ("x", "skip", "residual", "scale_map", "shift_map")),
    )


class ShiftExtras(Extras):
    _fields_ = (
        ("size", c_size_t),
        ("offsets", c_void_p),
        ("x", Tensor),
        ("negative_slope", POINTER(c_double)),
        *((name, c_int32) for name in ("activation", "prepare_only")),
        *((name, c_void_p) for name in ("mean", "rstd", "variance", "gamma", "beta")),
        ("groups", c_int64),
        ("epsilon", POINTER(c_double)),
        ("float_parameters", c_int32),
    )


class Library:
    def __init__(self, path: str) -> None:
        self._functions = ctypes.CDLL(path)
        self._functions.normshift_last_error.restype = ctypes.c_char_p

    def _size(self, name: str, *structs: ctypes.Structure) -> int:
        function = self._functions[name]
        function.restype = c_size_t
        return int(function(*map(ctypes.byref, structs)))

    def workspace_bytes(self, args: Norm, extras: NormExtras | None = None) -> int:
        return self._size("normshift_workspace_bytes_with", args, extras or NormExtras())

    def relu_mask_bytes(self, args: Norm) -> int:
        return self._size("normshift_relu_mask_bytes", args)

    def make_backward(self, name: str, args: Norm, extras: NormExtras | None = None) -> None:
        """Turns the structs of the forward call with this name into those of its backward."""
        pointers = (ctypes.byref(args), None if extras is None else ctypes.byref(extras))
        self._check(name, self._functions.normshift_make_backward(NORM_CALLS.index(name), *pointers))

    def call(self, name: str, args: Norm | Shift, extras: NormExtras | ShiftExtras | None = None) -> None:
        """Makes one of NORM_CALLS or SHIFT_CALLS, and raises its message if it fails."""
        pointers = (ctypes.byref(args), None if extras is None else ctypes.byref(extras))
        if name in SHIFT_CALLS:
            result = self._functions.normshift_run_shift(SHIFT_CALLS.index(name), *pointers)
        else:
            result = self._functions.normshift_run_norm(NORM_CALLS.index(name), *pointers)
        self._check(name, result)

    def _check(self, name: str, result: int) -> None:
        if result != 0:
            raise RuntimeError(f"{name}: {self._functions.normshift_last_error().decode()}")
