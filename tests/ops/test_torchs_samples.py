"""The samples with which torch tests its own operators."""

import pytest
import torch
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import foreach_other_op_db, op_db

import torch_ops

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.complex64, torch.int64, torch.bool]


def select(x, condition, y):
    rank = max(getattr(t, "ndim", 0) for t in (x, y))
    return torch_ops.select(condition[(None,) * (rank - condition.ndim)], x, y)


OURS = {
    "lerp": torch_ops.lerp,
    "where": select,
    "broadcast_to": torch_ops.broadcast_to,
    "expand_copy": torch_ops.broadcast_to,
}
INFOS = {info.name: info for info in (*op_db, *foreach_other_op_db)}


def cases(*names):
    return [(n, d) for n in names for d in DTYPES if INFOS[n].supports_dtype(d, "cpu")]


def widened(value):
    """Torch's 16-bit lerp rounds its weight and its gradients' factors, and ours does not."""
    is_short = torch.is_tensor(value) and value.dtype == torch.bfloat16
    return value.detach().float().requires_grad_(value.requires_grad) if is_short else value


def value_and_gradients(function, arguments):
    result = function(*arguments)
    leaves = [a for a in arguments if torch.is_tensor(a) and a.requires_grad]
    if result.is_complex() and result.itemsize == 4:  # for which torch has no backward
        leaves = []
    return result, *(leaves and torch.autograd.grad(result, leaves, torch.ones_like(result)))


@pytest.mark.parametrize(("name", "dtype"), cases(*OURS), ids=str)
def test_values_and_gradients(name, dtype):
    info, count = INFOS[name], 0
    for sample in info.reference_inputs("cpu", dtype):
        arguments = [sample.input, *sample.args]
        for tensor in filter(torch.is_tensor, arguments):
            tensor.requires_grad_(tensor.is_floating_point() or tensor.is_complex())
        results = value_and_gradients(OURS[name], arguments)
        assert results[0].dtype == info.op(*arguments).dtype
        wide = list(map(widened, arguments)) if name == "lerp" else arguments
        expected = value_and_gradients(info.op, wide)
        expected = [e.to(r.dtype) for e, r in zip(expected, results, strict=True)]
        tolerance = {"rtol": 1e-5, "atol": 1e-4} if dtype.itemsize >= 4 else {}
        assert_close(results, expected, equal_nan=True, **tolerance)
        count += 1
    assert count > 5


@pytest.mark.parametrize("dtype", DTYPES[:4], ids=str)
def test_foreach_lerp(dtype):
    samples = list(INFOS["_foreach_lerp"].sample_inputs("cpu", dtype))
    for sample in samples:
        (end, weight), state = sample.args, [t.clone() for t in sample.input]
        lists = [list(map(widened, a)) if isinstance(a, list) else a for a in (state, end, weight)]
        expected = [t.to(dtype) for t in torch._foreach_lerp(*lists)]
        torch_ops.foreach_lerp_(state, end, weight)
        assert_close(state, expected, **{"rtol": 1e-5, "atol": 1e-4} if dtype.is_complex else {})
    assert len(samples) > 5
