import os
import tempfile

import pytest

# A fresh compile cache, so that no test is served another run's graph. Child processes share it.
if "TORCH_OPS_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="torch-ops-tests-")
    os.environ["TORCH_OPS_TEST_CACHE"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = _cache.name
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
# Otherwise each process starts several others, to try out the instruction sets.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
# Test processes share the cores, and a spinning thread would starve the others.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import torch

import torch_ops  # noqa: F401  (a failed load is an error, never a skip)


@pytest.fixture(autouse=True)
def _same_start():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def compiler():
    """Dynamo's counters, with nothing compiled yet."""
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters.clear()
    return counters
