"""Builds libmyops.so, which registers the operators, and one kernel library per instruction set."""

import hashlib
import importlib.util
import json
import os
import platform
import site
from pathlib import Path

from setuptools import Extension, setup

DEFAULT_TORCH = "2.13.0"

INSTRUCTION_SETS = {
    "x86_64": {
        "DEFAULT": "",
        "AVX2": "-DMYOPS_AVX2 -mavx2 -mfma -mf16c",
        "AVX512": "-DMYOPS_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma",
    },
    "aarch64": {"NEON": ""},
    "arm64": {"NEON": ""},
}.get(platform.machine(), {"DEFAULT": ""})

FLAGS = ["-std=c++20", "-g0", "-fvisibility=hidden", "-Wall", "-Wextra"]
# GCC reports this one inside torch's SmallVector, and clang does not know it.
FLAGS += ["-Wno-maybe-uninitialized", "-Wno-unknown-warning-option"]
FLAGS += os.environ.get("TORCH_OPS_CXXFLAGS", "").split()
# The kernels' compensated arithmetic counts on each operation being rounded as written.
KERNEL_FLAGS = ["-O3", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-wrapv"]
# Without these, GCC undoes the interleaving of their dependency chains. Clang rejects them.
GCC_KERNEL_FLAGS = ["-fschedule-insns", "-fsched-pressure"]


def sources(*folders: str) -> list[str]:
    return sorted(str(path) for name in folders for path in Path("csrc", name).glob("*.cpp"))


def find_torch() -> bool:
    """Make the user's torch importable. Build isolation hides it, and no other loads the result."""
    if not importlib.util.find_spec("torch"):
        user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        for folder in user + site.getsitepackages():
            site.addsitedir(folder)
    return importlib.util.find_spec("torch") is not None


def build() -> None:
    import torch
    from torch.utils import cpp_extension
    from torch.utils.cpp_extension import BuildExtension, CppExtension

    release = torch.__version__.split("+")[0]
    # As system headers, torch's raise no warnings of their own.
    flags = FLAGS + [f"-isystem{path}" for path in cpp_extension.include_paths()]
    is_gcc = cpp_extension.check_compiler_is_gcc(cpp_extension.get_cxx_compiler())
    kernel_flags = KERNEL_FLAGS + (GCC_KERNEL_FLAGS if is_gcc else [])

    class Build(BuildExtension.with_options(no_python_abi_suffix=True)):
        def build_extension(self, extension: Extension) -> None:
            # The kernel libraries share sources, so each needs a folder for its objects.
            self.build_temp = f"build/objects/torch-{release}/{extension.name}"
            super().build_extension(extension)

        def run(self) -> None:
            folder = Path(self.get_ext_fullpath(self.extensions[0].name)).parent
            folder.mkdir(parents=True, exist_ok=True)
            super().run()
            code = b"".join(path.read_bytes() for path in sorted(Path("csrc").glob("*/*")))
            record = {"torch": release, "sources": hashlib.sha256(code).hexdigest()}
            (folder / "build.json").write_text(json.dumps(record))

    operators = CppExtension(
        "torch_ops._lib.libmyops",
        sources("ops", "runtime"),
        extra_compile_args=["-O2", "-DAT_PER_OPERATOR_HEADERS", *flags],
        py_limited_api=True,  # leaves out libtorch_python, so a C++ program can load it
    )
    kernels = [
        Extension(
            f"torch_ops._lib.kernels_{name}",
            sources("kernels"),
            extra_compile_args=[*kernel_flags, *flags, *isa.split()],
            language="c++",
        )
        for name, isa in INSTRUCTION_SETS.items()
    ]
    setup(
        ext_modules=[operators, *kernels],
        cmdclass={"build_ext": Build},
        install_requires=[f"torch=={release}", "numpy"],
    )


if find_torch():
    build()
else:
    # The installer puts this into the build environment and runs this file again.
    setup(setup_requires=[f"torch=={DEFAULT_TORCH}"])
