"""The portable definitions, which serve every device but the CPU, against the kernels."""

import itertools
import math

import pytest
import torch
from accuracy_inputs import INPUTS, box_cox_inputs, inv_box_cox_inputs
from models import EveryOperator, rows
from specs import assert_agrees, call, for_each_operator, myops
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torch_ops

ACCELERATOR = torch.accelerator.current_accelerator(check_available=True)
WHERE_LACKS = [torch.uint16, torch.uint32, torch.uint64] if torch.__version__ < "2.12" else []


class AsIfOnAnotherDevice(TorchDispatchMode):
    """Sends our operators to the kernel that a CUDA tensor would reach."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        # These two run on the host wherever their data lies.
        if op.namespace == "myops" and op.overloadpacket not in (
            myops._moments,
            myops.broadcast_args,
        ):
            keys = torch.DispatchKeySet(torch.DispatchKey.CUDA)
            with self:
                return op.redispatch(keys, *args, **kwargs or {})
        return op(*args, **kwargs or {})


@for_each_operator()
def test_agrees_with_reference(spec):
    for arguments in spec.samples(60):
        if any(t.is_conj() for t in tree_leaves(arguments) if torch.is_tensor(t)):
            continue  # a dispatch mode is entered with torch's handling of those turned off
        if spec.op is myops.select.default and arguments[1].dtype in WHERE_LACKS:
            continue
        expected = spec.reference(*arguments)
        with AsIfOnAnotherDevice():
            results = call(spec, arguments)
        assert_agrees(spec, results, expected)


def value_and_gradients(function, arguments, **options):
    leaves = [t.detach().requires_grad_() for t in arguments]
    result = function(*leaves, **options)
    return result, *torch.autograd.grad(result, leaves, torch.ones_like(result))


def assert_like_the_kernel(function, arguments, note=None, **options):
    expected = value_and_gradients(function, arguments, **options)
    with AsIfOnAnotherDevice():
        results = value_and_gradients(function, arguments, **options)
    info = torch.finfo(arguments[0].dtype)
    # 1e-5 relative in float32. In float64 the exponent's rounding counts for up to 710 ULP.
    rtol = 1e-5 if info.bits == 32 else 1e-12
    finite = expected[0].isfinite()
    pairs = [(results[0], expected[0])]
    pairs += [(a[finite], b[finite]) for a, b in zip(results[1:], expected[1:], strict=True)]
    for index, pair in enumerate(pairs):
        assert_close(
            *pair, rtol=rtol, atol=info.tiny, equal_nan=True, msg=f"{note}, {index}: {{}}".format
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_transforms_on_hard_inputs(dtype):
    for name, arguments in box_cox_inputs(dtype, 2000).items():
        assert_like_the_kernel(torch_ops.box_cox, arguments, name, eps=None)
    for name, arguments in inv_box_cox_inputs(dtype, 2000).items():
        for shift in (0, 1):
            shifted = [*arguments, torch.full_like(arguments[0], shift)]
            assert_like_the_kernel(torch_ops.inv_box_cox, shifted, name, eps=None)
    for function in (torch_ops.yeo_johnson, torch_ops.inv_yeo_johnson):
        for name, arguments in INPUTS[function.__name__](dtype, 2000).items():
            assert_like_the_kernel(function, arguments, name)


@pytest.mark.parametrize("function", [torch_ops.box_cox, torch_ops.inv_box_cox])
@pytest.mark.parametrize("eps", [None, 0.0, 1e-6])
def test_transforms_on_special_values(function, eps):
    values = [0.0, -0.0, -1.0, -2.0, 0.5, 3.0, math.inf, -math.inf, math.nan]
    cases = itertools.product(values, [0, 1e-8, 0.5, -0.5, 1, 2], [0, 1])
    assert_like_the_kernel(function, torch.tensor(list(cases)).T, eps=eps)


class RecordDevices(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.on_cpu = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "myops":
            with self:
                keys = torch.DispatchKeySet(torch.DispatchKey.CUDA)
                return op.redispatch(keys, *args, **kwargs or {})
        result = op(*args, **kwargs or {})
        tensors = [t for t in tree_leaves(result) if torch.is_tensor(t)]
        self.on_cpu += [op for t in tensors if t.is_cpu and t.ndim > 0]
        return result


def test_no_data_is_copied_to_the_cpu():
    # Reading a value of a meta tensor would raise.
    model, x = EveryOperator().to("meta"), rows(6).to("meta")
    with RecordDevices() as record:
        sum(result.sum() for result in model(x)).backward()
    assert record.on_cpu == []
    assert all(p.grad.is_meta for p in model.parameters())


def test_mixed_devices():
    with FakeTensorMode():
        here, there = torch.ones(3), torch.ones(3, device="cuda")
        for function in (torch_ops.lerp, torch_ops.lerp_, torch_ops.box_cox, torch_ops.inv_box_cox):
            with pytest.raises(RuntimeError, match=r"one device, got self on cuda:0, \w+ on cpu"):
                function(there, here, there)
            assert function(there, there, torch.ones(())).is_cuda
        with pytest.raises(RuntimeError, match="one device, got condition on cpu"):
            torch_ops.select(here > 0, there, there)


@pytest.mark.skipif(ACCELERATOR is None, reason="needs a GPU")
def test_on_a_real_accelerator():
    model, x = EveryOperator(), rows(50)
    outcomes = []
    for device in ("cpu", ACCELERATOR):
        results = model.to(device)(x.to(device))
        loss = sum(result.sum() for result in results)
        outcomes.append([*results, *torch.autograd.grad(loss, list(model.parameters()))])
    assert_close(*outcomes, rtol=1e-5, atol=1e-5, check_device=False)
