import os
import platform
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
# A gloo thread that frees its last collective while Python shuts down aborts the process, with or
# without this package. A barrier does not prevent that, so a rank's script ends with this instead.
EXIT_OF_A_RANK = "import os; os._exit(0)"
# For a test's script. macOS counts the resident memory in bytes, and Linux in kilobytes.
PEAK_MEGABYTES = """
import resource, sys

def peak():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
"""


def run_python(code, *arguments, cwd=None, env=None, launcher=(), timeout=600):
    """Runs the code in a fresh process and returns what it printed."""
    command = [*launcher, sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return run(command, cwd=cwd, env=env, timeout=timeout)


def megabytes_printed_by(code, cwd=None):
    """Runs code that may call `peak()`, and prints one number."""
    return float(run_python(PEAK_MEGABYTES + textwrap.dedent(code), cwd=cwd))


def run(command, cwd=None, env=None, timeout=1200):
    env = os.environ | (env or {})
    done = subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


def failure(command, cwd=None, env=None):
    """All that a command prints, where it must fail."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), **options)
    assert done.returncode != 0, done.stdout[-6000:]
    return done.stdout


def instruction_sets():
    """The ones that this host can run, best first."""
    if platform.machine() != "x86_64":
        return ["NEON"]
    names = ["AVX512", "AVX2", "DEFAULT"]
    return names[names.index(torch.backends.cpu.get_cpu_capability()) :]


def bits(tensor):
    """The tensor's bytes. Every NaN counts as the same."""
    tensor = tensor.resolve_conj().resolve_neg()
    if tensor.is_floating_point() and tensor.itemsize > 1:
        tensor = torch.where(tensor.isnan(), torch.nan, tensor)
    return torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.flatten()).view(torch.uint8)


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert torch.equal(bits(actual), bits(expected))


def allocations(function):
    """The sizes in bytes of the tensors that the call allocates."""
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = profile.profiler.kineto_results.events()
    return [e.nbytes() for e in events if e.name() == "[memory]" and e.nbytes() > 0]


def largest_allocation(function):
    return max(allocations(function), default=0)
