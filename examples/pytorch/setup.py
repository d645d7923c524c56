"""Builds the C library with CMake and puts it in the package. CMAKE_ARGS passes options on."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parents[2]


class BuildWithLibrary(build_py):
    def run(self) -> None:
        super().run()
        build = Path("build/cmake").resolve()
        options = shlex.split(os.environ.get("CMAKE_ARGS", ""))
        jobs = str(len(os.sched_getaffinity(0)))
        subprocess.run(["cmake", "-S", ROOT, "-B", build, "-DNORMSHIFT_EXAMPLES=ON", *options], check=True)
        subprocess.run(["cmake", "--build", build, "--target", "normshift_c", "--parallel", jobs], check=True)
        shutil.copy(build / "examples/c_api/libnormshift_c.so", Path(self.build_lib) / "normshift_torch")
        shutil.copy(ROOT / "examples/c_api/normshift_ctypes.py", self.build_lib)


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    packages=["normshift_torch"],
    package_dir={"": "src"},
    cmdclass={"build_py": BuildWithLibrary},
    distclass=BinaryDistribution,
)
