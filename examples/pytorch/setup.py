"""Builds the operators against the installed PyTorch.

TORCH_CUDA_ARCH_LIST chooses the GPUs. NORMSHIFT_TORCH_KERNELS, such as "bf16:silu f32:relu", builds fewer kernels.
"""

import importlib.util
import os
import shutil
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent
# An sdist has its own copy of what the package takes from the rest of the repository.
ROOT = HERE / "normshift" if (HERE / "normshift").is_dir() else HERE.parents[1]
DTYPES = ("f16", "bf16", "f32", "f64")
ACTIVATIONS = ("identity", "relu", "leaky_relu", "relu6", "silu", "gelu", "gelu_tanh", "hardswish", "mish")


class BuildWithOperators(build_py):
    def run(self) -> None:
        if not self.distribution.ext_modules:
            raise ModuleNotFoundError(f"The operators are built against PyTorch, and {sys.executable} has none")
        super().run()


class SdistWithHeaders(sdist):
    def make_release_tree(self, base_dir: Any, files: Any) -> None:
        super().make_release_tree(base_dir, files)
        copy = Path(base_dir, "normshift")
        shutil.copytree(ROOT / "include", copy / "include")
        shutil.copy(ROOT / "LICENSE", copy)


def kernel_sources() -> list[str]:
    """A file for each type and activation, so that they compile in parallel. torch applies float64's activations."""
    default = ["f64:identity", *(f"{dtype}:{activation}" for dtype in DTYPES[:3] for activation in ACTIVATIONS)]
    pairs = {tuple(pair.split(":")) for pair in os.environ.get("NORMSHIFT_TORCH_KERNELS", "").split() or default}
    Path("build/kernels").mkdir(parents=True, exist_ok=True)
    sources = []
    for pair in sorted(pairs | {(pair[0], "identity") for pair in pairs}):
        if len(pair) != 2 or pair[0] not in DTYPES or pair[1] not in ACTIVATIONS:
            raise ValueError(
                f"NORMSHIFT_TORCH_KERNELS has {':'.join(pair)}, which is not one of {DTYPES}:{ACTIVATIONS}"
            )
        source = Path("build/kernels", "_".join(pair) + ".cu")
        numbers = (
            f"#define KERNELS_DTYPE {DTYPES.index(pair[0])}\n#define KERNELS_ACTIVATION {ACTIVATIONS.index(pair[1])}\n"
        )
        if not source.exists():
            source.write_text(numbers + '#include "norm_kernels.cu"\n')
        sources.append(source.as_posix())
    return sources


def extension() -> dict[str, Any]:
    # The operators load only into the PyTorch that they were built against, which pip hides from an isolated build.
    site.addsitedir(sysconfig.get_path("platlib"))
    if importlib.util.find_spec("torch") is None:
        return {"setup_requires": ["torch"], "install_requires": ["torch"], "cmdclass": {}}
    import torch
    from torch.utils.cpp_extension import BuildExtension, CUDAExtension

    if not torch.cuda.is_available():
        os.environ["TORCH_CUDA_ARCH_LIST"] = os.environ.get("TORCH_CUDA_ARCH_LIST") or "7.5;8.0;9.0+PTX"

    class BuildWithKernels(BuildExtension):
        def build_extensions(self) -> None:
            self.extensions[0].sources += kernel_sources()
            super().build_extensions()

    operators = CUDAExtension(
        "normshift_torch._operators",
        sorted(path.as_posix() for path in Path("csrc").glob("*.cpp")) + ["csrc/small_kernels.cu"],
        include_dirs=[str(ROOT / "include"), str(HERE / "csrc")],
        # Without these, setuptools would not notice that a header has changed.
        depends=[str(path) for folder in (ROOT / "include", HERE / "csrc") for path in folder.rglob("*.*")],
        extra_compile_args={
            "cxx": ["-O2", "-g0", "-fvisibility=hidden"],
            "nvcc": ["-O3", "-Xcompiler=-fvisibility=hidden", "-Xfatbin=-compress-all"],
        },
    )
    return {
        "ext_modules": [operators],
        "install_requires": ["torch=={}.{}.*".format(*torch.__version__.split("."))],
        "cmdclass": {"build_ext": BuildWithKernels},
    }


settings = extension()
settings["cmdclass"] |= {"build_py": BuildWithOperators, "sdist": SdistWithHeaders}
setup(packages=find_packages("src"), package_dir={"": "src"}, **settings)
