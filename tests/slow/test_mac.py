"""Compiles and links every library for macOS on Arm, against torch's wheel. Nothing is run."""

import runpy
import struct
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import ROOT, run

FLAGS = runpy.run_path(str(ROOT / "tools" / "compiler_flags.py"))
COMPILER = [sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos.14.0"]
MACH_O_FOR_ARM64 = struct.pack("<II", 0xFEEDFACF, 0x0100000C)


@pytest.fixture(scope="module")
def mac_torch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mac")
    command = ["uv", "pip", "install", "--python", sys.executable, "--no-deps", "--target", folder]
    command += ["--python-platform", "aarch64-apple-darwin"]
    release = torch.__version__.split("+")[0]
    run([*command, f"torch=={release}"], env={"MACOSX_DEPLOYMENT_TARGET": "14.0"})
    return folder / "torch"


def sources(folders):
    return [path for name in folders for path in sorted((ROOT / "csrc" / name).glob("*.cpp"))]


def assert_builds(folder, files, mac_torch, flags, link):
    command = [*COMPILER, *FLAGS["COMMON"], *FLAGS["EXACT"], *flags, "-Werror", "-fPIC"]
    command += [f"-I{ROOT / 'csrc'}", "-isystem", mac_torch / "include"]
    command += ["-isystem", mac_torch / "include/torch/csrc/api/include"]
    objects = [folder / f"{index}.o" for index in range(len(files))]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda file, to: run([*command, "-c", file, "-o", to]), files, objects))
    library = folder / "library.so"
    run([*COMPILER, "-shared", *FLAGS["LINKER"], *objects, *link, "-o", library])
    assert library.read_bytes().startswith(MACH_O_FOR_ARM64)


def libraries(mac_torch, *names):
    return [mac_torch / "lib" / f"lib{name}.dylib" for name in names]


def test_the_operators(mac_torch, tmp_path):
    units = [tmp_path / f"{index}.cpp" for index in range(len(FLAGS["OPERATOR_UNITS"]))]
    for unit, folders in zip(units, FLAGS["OPERATOR_UNITS"], strict=True):
        unit.write_text("".join(f'#include "{path}"\n' for path in sources(folders)))
    link = libraries(mac_torch, "c10", "torch_cpu")
    assert_builds(tmp_path, units, mac_torch, FLAGS["OPERATORS"], link)


def test_the_kernels(mac_torch, tmp_path):
    assert_builds(tmp_path, sources(FLAGS["KERNEL_FOLDERS"]), mac_torch, FLAGS["KERNELS"], [])


def test_the_python_module(mac_torch, tmp_path):
    # The host's headers stand in for those of a Mac's Python, whose symbols are found on loading.
    flags = [*FLAGS["OPERATORS"], "-isystem", sysconfig.get_config_var("INCLUDEPY")]
    link = [
        *libraries(mac_torch, "c10", "torch_cpu", "torch_python"),
        "-undefined",
        "dynamic_lookup",
    ]
    assert_builds(tmp_path, sources(["python"]), mac_torch, flags, link)
