"""Builds the libraries in torch_ops/_lib.

libmyops.so registers the operators, and there is one library of kernels for each instruction set.
Those need no Python. The module `calls` is Python's quick route to the operators.
"""

import hashlib
import importlib.util
import json
import os
import platform
import runpy
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

OLDEST, NEWEST = "2.11", "2.16"
DEFAULT_TORCH = "2.13.0"
DEPENDENCIES = ["narwhals>=2.0", "numpy>=1.26.1", "tqdm>=4.60", "wrapt>=1.14.1"]  # besides torch
# The name of the folder that pip lays over the user's environment while it builds.
PIP_OVERLAY = "pip-build-env-"

FLAGS = runpy.run_path("tools/compiler_flags.py")


def sources(*folders: str) -> list[str]:
    return sorted(str(path) for name in folders for path in Path("csrc", name).glob("*.cpp"))


def as_one_source(*folders: str) -> str:
    """Write one file that includes every source of the folders, and return its path.

    Torch's headers take longer to parse than any of our files takes to compile, so this has them
    parsed once. Each source keeps its local names apart in a namespace `<name>_file`.
    """
    path = Path("build", f"{folders[0]}.cpp")
    text = "".join(f'#include "{Path(name).relative_to("csrc")}"\n' for name in sources(*folders))
    # Writing the same text again would change the file's date, and so cause a new compile.
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return str(path)


def find_torch() -> bool:
    """Make the user's torch importable, and return whether there is one.

    Build isolation hides that torch, but the libraries load only with the release that they were
    built against. A torch on PYTHONPATH cannot be found, because pip overwrites that variable.
    """
    if not importlib.util.find_spec("torch"):
        # pip isolates the build by environment variables, so a Python that ignores them (-E) sees
        # the user's packages.
        code = "import json, sys; print(json.dumps(sys.path))"
        sys.path += json.loads(subprocess.check_output([sys.executable, "-E", "-c", code]))
    return importlib.util.find_spec("torch") is not None


def require_python_headers() -> None:
    if not Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h").exists():
        version = sysconfig.get_python_version()
        sys.exit(
            "torch_ops needs Python's headers, and Python.h is missing. Install the package "
            f"python{version}-dev on Debian or Ubuntu, or python{version}-devel on Fedora or RHEL."
        )


def prepare_environment() -> None:
    """Setuptools reads the compiler's settings from these variables."""
    for name in {"CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"} & set(os.environ):
        given = shlex.split(os.environ[name])
        os.environ[name] = shlex.join(flag for flag in given if flag not in FLAGS["DROPPED"])
    # A Python for macOS may have been built for two processors, but torch is built for one.
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")


def extensions() -> list[Extension]:
    from torch.utils import cpp_extension
    from torch.utils.cpp_extension import CppExtension

    is_gcc = cpp_extension.check_compiler_is_gcc(cpp_extension.get_cxx_compiler())
    # As system headers, torch's raise no warnings of their own.
    flags = FLAGS["COMMON"] + [f"-isystem{path}" for path in cpp_extension.include_paths()]
    flags += [f"-I{Path('csrc').resolve()}"]
    flags += os.environ.get("TORCH_OPS_CXXFLAGS", "").split()
    flags += FLAGS["EXACT"] + (FLAGS["GCC_EXACT"] if is_gcc else [])
    flags += FLAGS["X86_EXACT"] if platform.machine() == "x86_64" else []
    kernel_flags = FLAGS["KERNELS"] + (FLAGS["GCC_KERNELS"] if is_gcc else [])

    operators = CppExtension(
        "torch_ops._lib.libmyops",
        [as_one_source(*folders) for folders in FLAGS["OPERATOR_UNITS"]],
        extra_compile_args=[*FLAGS["OPERATORS"], *flags],
        extra_link_args=FLAGS["LINKER"],
        # This leaves out libtorch_python, so that a C++ program can load the library.
        py_limited_api=True,
    )
    calls = CppExtension(
        "torch_ops._lib.calls",
        sources("python"),
        extra_compile_args=[*FLAGS["OPERATORS"], *flags],
        extra_link_args=FLAGS["LINKER"],
    )
    kernels = [
        Extension(
            f"torch_ops._lib.kernels_{name}",
            sources(*FLAGS["KERNEL_FOLDERS"]),
            extra_compile_args=[*kernel_flags, *flags, *isa.split()],
            extra_link_args=FLAGS["LINKER"],
            language="c++",
        )
        for name, isa in FLAGS["INSTRUCTION_SETS"].get(platform.machine(), {"DEFAULT": ""}).items()
    ]
    return [operators, calls, *kernels]


def build() -> None:
    import torch

    release = torch.__version__.split("+")[0]
    series = torch.torch_version.TorchVersion(".".join(release.split(".")[:2]))
    if series < OLDEST:
        sys.exit(f"torch_ops needs torch {OLDEST} or later, and this is torch {release}.")
    untested = f"torch {release} is untested: torch_ops supports {OLDEST} to {NEWEST}."
    if series > NEWEST:
        print(untested, "Trying to build all the same.", flush=True)
    prepare_environment()

    from torch.utils.cpp_extension import BuildExtension

    class Build(BuildExtension):
        def get_ext_filename(self, name: str) -> str:
            # Only the module is tied to one Python. The others are loaded by their plain names.
            if name.split(".")[-1] == "calls":
                return super().get_ext_filename(name)
            return str(Path(*name.split(".")).with_suffix(".so"))

        def build_extension(self, extension: Extension) -> None:
            # The kernel libraries share sources, so each needs a folder for its objects.
            self.build_temp = f"build/objects/torch-{release}/{extension.name}"
            super().build_extension(extension)

        def run(self) -> None:
            require_python_headers()
            # Threads would share `build_temp`. Ninja compiles each library in parallel anyway.
            self.parallel = None
            # Setuptools judges by the sources' dates, and would keep another release's library.
            self.force = True
            label = Path(self.get_ext_fullpath(self.extensions[0].name)).with_name("build.json")
            label.parent.mkdir(parents=True, exist_ok=True)
            # The label goes first, so that a build that stops half way cannot be imported.
            label.unlink(missing_ok=True)
            try:
                super().run()
            except Exception as error:
                advice = f"{untested} The build failed; try torch {NEWEST}.\n"
                sys.exit(f"{advice if series > NEWEST else ''}error: {error}")
            files = sorted(path for path in Path("csrc").rglob("*") if path.is_file())
            digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
            label.write_text(json.dumps({"torch": release, "sources": digest}))

    # Installers reuse a cached wheel in other environments, where a pinned requirement would have
    # them replace the user's torch. So torch is pinned only in a wheel that `make wheel` builds, or
    # if pip fetched it for this build. Otherwise the import checks the release.
    is_labelled = "TORCH_OPS_PIN_TORCH" in os.environ
    is_pinned = is_labelled or PIP_OVERLAY in torch.__file__
    setup(
        ext_modules=extensions(),
        cmdclass={"build_ext": Build},
        install_requires=[f"torch=={release}" if is_pinned else "torch", *DEPENDENCIES],
        options={"egg_info": {"tag_build": f"+torch{release}" if is_labelled else ""}},
    )


class Refuse(build_ext):
    """Takes the place of the build where no torch can be found or fetched."""

    def run(self) -> None:
        sys.exit(
            "torch_ops must be compiled against the torch that you use, and this build cannot see "
            "one. Install torch, then turn build isolation off:\n"
            "  uv pip install --no-build-isolation --no-cache <folder or git URL>\n"
            "With pip, leave out --use-feature=venv-isolation."
        )


if find_torch():
    build()
elif PIP_OVERLAY in os.environ.get("PYTHONPATH", ""):
    # We saw the user's environment, and it has no torch. pip fetches one and runs this file again.
    setup(setup_requires=[f"torch=={DEFAULT_TORCH}"])
else:
    # Without torch nothing can be compiled, but a source distribution can still be made.
    setup(
        ext_modules=[Extension("torch_ops._lib.libmyops", [])],
        cmdclass={"build_ext": Refuse},
        install_requires=["torch", *DEPENDENCIES],
    )
