"""Calls all three operators through the C library, with nothing but ctypes and the CUDA driver."""

import argparse
import ctypes
import math
import sys
from collections.abc import Sequence

from normshift_ctypes import ACTIVATIONS, DTYPES, PATTERNS, Library, Norm, Shift, describe

SKIPPED = 77
F32 = DTYPES.index("f32")


class Gpu:
    def __init__(self) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        self._check(self._driver.cuInit(0))
        self._check(self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
        self._check(self._driver.cuCtxSetCurrent(context))

    @staticmethod
    def _check(result: int) -> None:
        if result != 0:
            raise OSError(f"CUDA driver error {result}")

    def upload(self, values: Sequence[float]) -> int:
        host = (ctypes.c_float * len(values))(*values)
        address = ctypes.c_uint64()
        self._check(self._driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(ctypes.sizeof(host))))
        self._check(self._driver.cuMemcpyHtoD_v2(address, host, ctypes.c_size_t(ctypes.sizeof(host))))
        return address.value

    def download(self, address: int, count: int) -> list[float]:
        host = (ctypes.c_float * count)()
        self._check(self._driver.cuMemcpyDtoH_v2(host, ctypes.c_uint64(address), ctypes.c_size_t(ctypes.sizeof(host))))
        return list(host)


def expect(name: str, got: Sequence[float], wanted: Sequence[float]) -> None:
    print(f"{name}: {[round(value, 4) for value in got]}")
    if not all(math.isclose(a, b, abs_tol=1e-5) for a, b in zip(got, wanted, strict=True)):
        sys.exit(f"{name} should be {list(wanted)}")


def show_refusal(library: Library) -> None:
    """Arguments are checked before the GPU is touched."""
    args = Norm(dtype=F32, groups=5, x=describe(256, (1, 64), (64, 1)))
    try:
        library.call("group_norm_forward", args)
    except RuntimeError as error:
        print(error)
        if "groups (5) must divide channels (64)" in str(error):
            return
    sys.exit("the call should have been refused for its groups")


def run_norms(library: Library, gpu: Gpu) -> None:
    sizes, strides = (1, 2, 2), (4, 2, 1)
    y, dx, dbeta = gpu.upload([0] * 4), gpu.upload([0] * 4), gpu.upload([0] * 2)
    args = Norm(dtype=F32, groups=1, epsilon=0, mean=gpu.upload([0] * 2), rstd=gpu.upload([0] * 2), dbeta=dbeta)
    args.x = describe(gpu.upload([0, 4, 4, 0]), sizes, strides)
    args.y = describe(y, sizes, strides)
    args.workspace_bytes = library.workspace_bytes(args)
    args.workspace = gpu.upload([0] * (args.workspace_bytes // 4 + 1))

    library.call("group_norm_forward", args)
    library.make_backward("group_norm_forward", args)
    args.dy = describe(gpu.upload([2, 0, 0, 0]), sizes, strides)
    args.dx = describe(dx, sizes, strides)
    library.call("group_norm_backward", args)
    expect("group norm y", gpu.download(y, 4), [-1, 1, 1, -1])
    expect("group norm dx", gpu.download(dx, 4), [0.5, 0, 0, -0.5])
    expect("group norm dbeta", gpu.download(dbeta, 2), [2, 0])

    args.activation = ACTIVATIONS.index("relu")
    library.call("batch_norm_forward", args)
    expect("batch norm + ReLU y", gpu.download(y, 4), [0, 1, 1, 0])


def run_shift(library: Library, gpu: Gpu) -> None:
    sizes, channels_last = (1, 2, 3), (6, 1, 2)
    y = gpu.upload([0] * 6)
    args = Shift(dtype=F32, pattern=PATTERNS.index("temporal"), size=2)
    args.source = describe(gpu.upload([1, 4, 2, 5, 3, 6]), sizes, channels_last)
    args.target = describe(y, sizes, channels_last)
    library.call("shift_forward", args)
    expect("temporal shift y", gpu.download(y, 6), [2, 0, 3, 4, 0, 5])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of libnormshift_c.so")
    parser.add_argument("--arguments-only", action="store_true", help="stop before the GPU is needed")
    options = parser.parse_args()

    library = Library(options.library)
    show_refusal(library)
    if options.arguments_only:
        return 0
    try:
        gpu = Gpu()
    except OSError:
        print("No CUDA GPU was found.")
        return SKIPPED
    run_norms(library, gpu)
    run_shift(library, gpu)
    return 0


if __name__ == "__main__":
    sys.exit(main())
