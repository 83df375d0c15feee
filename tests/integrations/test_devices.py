"""The portable definitions, which serve every device but the CPU, against the kernels."""

import itertools
import math
import re

import pytest
import torch
from accuracy_inputs import INPUTS, box_cox_inputs, inv_box_cox_inputs, unclamped
from columns import awkward_table
from models import EveryOperator, rows
from specs import assert_agrees, call, for_each_operator, myops
from torch._inductor.utils import run_and_get_code
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_ops
from torch_ops._averaging import batches
from torch_ops._registry import records

ACCELERATOR = torch.accelerator.current_accelerator(check_available=True)
WHERE_LACKS = [torch.uint16, torch.uint32, torch.uint64] if torch.__version__ < "2.12" else []


class AsIfOnAnotherDevice(TorchDispatchMode):
    """Sends our operators to the kernel that a CUDA tensor would reach, and logs all others."""

    def __init__(self):
        super().__init__()
        self.calls = []  # (operator, the tensors that it took, those that it gave)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        on_the_host = op.name().startswith(
            ("myops::_fit_", "myops::_window_states", "myops::broadcast_args")
        )
        if op.namespace == "myops" and not on_the_host:
            keys = torch.DispatchKeySet(torch.DispatchKey.CUDA)
            with self:
                return op.redispatch(keys, *args, **kwargs or {})
        result = op(*args, **kwargs or {})
        tensors = ([t for t in tree_leaves(x) if torch.is_tensor(t)] for x in (args, result))
        self.calls.append((op, *tensors))
        return result


@for_each_operator()
def test_agrees_with_reference(spec):
    for arguments in spec.samples(60):
        if any(t.is_conj() for t in tree_leaves(arguments) if torch.is_tensor(t)):
            continue  # a dispatch mode is entered with torch's handling of those turned off
        is_choice = spec.op in (myops.select.default, myops.where.default)
        if is_choice and arguments[1].dtype in WHERE_LACKS:
            continue
        expected = spec.reference(*arguments)
        with AsIfOnAnotherDevice():
            results = call(spec, arguments)
        assert_agrees(spec, results, expected)


@pytest.fixture(scope="module")
def lazy():
    """A second device with real data. Like XLA, it functionalizes."""
    import torch._lazy.ts_backend

    torch._lazy.ts_backend.init()
    return "lazy"


@for_each_operator(lambda spec: spec.op is not myops.broadcast_args.List)  # It takes no tensor.
def test_forward_and_backward_on_a_second_device(spec, lazy):
    def outcome(sample, device):
        def place(t):
            moved = t.resolve_conj().contiguous().clone().to(device)
            return moved.requires_grad_(spec.differentiable and t.is_floating_point())

        arguments = tree_map_only(torch.Tensor, place, sample)
        leaves = [t for t in arguments[: spec.varied] if getattr(t, "requires_grad", False)]
        copied = spec.mutates and spec.differentiable
        results = call(spec, (arguments[0].clone(), *arguments[1:]) if copied else arguments)
        assert all(result.device.type == device for result in results)
        grads = torch.autograd.grad(results[0].sin().sum(), leaves) if leaves else []
        return [t.detach().cpu() for t in (*results, *grads)]

    for sample in spec.samples(6, smooth=True):
        if not any(t.is_complex() for t in tree_leaves(sample) if torch.is_tensor(t)):
            assert_close(outcome(sample, lazy), outcome(sample, "cpu"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_stochastic_rounding_draws_the_kernels_bits(dtype, lazy):
    info = torch.finfo(dtype)
    sizes = torch.tensor([1, -300, info.tiny / 4, info.tiny, 0, math.inf, math.nan])
    end = torch.rand(500, 7) * sizes

    def rounded(device):
        state = [torch.zeros(500, 7, dtype=dtype, device=device) for _ in range(2)]
        seed, weight = torch.tensor(2**61 + 12345).to(device), torch.tensor(1.0)
        myops._lerp_pairs_(state, [end.to(device)] * 2, [weight], seed)
        return torch.stack(state).cpu().float().nan_to_num()

    expected = rounded("cpu")
    with AsIfOnAnotherDevice() as mode:
        portable = rounded("cpu")
    for result in (portable, rounded(lazy)):
        assert torch.equal(result, expected)
    # MPS has neither of these.
    assert not [op for op, _, _ in mode.calls if op.overloadpacket is torch.ops.aten.frexp]
    assert not [op for op, _, gave in mode.calls for t in gave if t.dtype == torch.float64]


def test_a_changing_weight_on_a_second_device(lazy):
    a, b = torch.randn(2, 11)
    for weight in (0.125, 0.75, 0.25, 1, 0, -3):
        assert_close(torch_ops.lerp(a.to(lazy), b.to(lazy), weight).cpu(), a.lerp(b, weight))


def test_windows_on_a_second_device(lazy):
    def outcome(x):
        scaler = torch_ops.fit_windows(x, 1)
        y = scaler.transform(x * 3)
        return [t.cpu() for t in (y, scaler.inverse(y), scaler.inverse_mean(y, 0.5))]

    x = rows(4)
    assert_close(outcome(x.to(lazy)), outcome(x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("order", [1, -1])
def test_a_stochastic_update_over_two_devices(order, lazy):
    state = [torch.zeros(9, dtype=torch.bfloat16, device=d) for d in (lazy, "cpu")[::order]]
    torch_ops.foreach_lerp_(state, [t + 8 for t in state], 0.25, stochastic=True)
    assert [t.cpu().tolist() for t in state] == [[2] * 9] * 2


def test_overlaps_on_a_device_without_addresses(lazy):
    a, b = (torch.rand(8, device=lazy) for _ in range(2))
    assert batches._overlapping([a, b]) == set()
    assert batches._overlapping([a, b, a]) == {0, 2}


def test_one_odd_layout_does_not_slow_the_copies_of_the_rest():
    def model():
        weight = torch.rand(4, 3, 2, 2).contiguous(memory_format=torch.channels_last)
        return [*torch.rand(99, 5), weight]

    with AsIfOnAnotherDevice() as mode:
        torch_ops.foreach_lerp_(model(), model(), 0.25)
    copies = [took for op, took, _ in mode.calls if op is torch.ops.aten._foreach_copy_.default]
    assert [len(took) for took in copies if not all(t.is_contiguous() for t in took)] == [2] * 3


def test_lerp_does_not_rest_on_the_devices_own():
    with AsIfOnAnotherDevice() as mode:
        assert torch_ops.lerp(torch.tensor([1e8]), torch.ones(1), 1) == 1
    assert not [op for op, _, _ in mode.calls if "lerp" in op.name()]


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


def test_no_data_is_copied_to_the_cpu():
    # Reading a value of a meta tensor would raise.
    model, x = EveryOperator().to("meta"), rows(6).to("meta")
    with AsIfOnAnotherDevice() as mode:
        sum(result.sum() for result in model(x)).backward()
    assert [op for op, _, gave in mode.calls for t in gave if t.is_cpu and t.ndim > 0] == []
    assert all(p.grad.is_meta for p in model.parameters())


def test_no_number_is_copied_to_the_device():
    x, k = (torch.ones(s, device="meta", requires_grad=True) for s in ((4, 3), 3))
    state = torch.ones(4, 3, device="meta", dtype=torch.bfloat16)
    with AsIfOnAnotherDevice() as mode:
        y = torch_ops.inv_box_cox(torch_ops.box_cox(x, 0.5, 1.0), k, 1.0)
        y = torch_ops.yeo_johnson(torch_ops.batch_box_cox(y, 0.5, 1), 0.3)
        y = torch_ops.select(x > 0, torch_ops.lerp_(torch_ops.lerp(x, y, 0.3), x, 0.1), 2.0)
        y.sum().backward()
        for stochastic in (False, True):
            torch_ops.foreach_lerp_([state], [x.detach()], [0.1], stochastic=stochastic)
    assert x.grad.is_meta
    crossing = {
        op
        for op, took, gave in mode.calls
        if any(t.is_cpu for t in took) and any(t.is_meta for t in gave)
    }
    assert not [
        op
        for op, _, gave in mode.calls
        for t in gave
        if t.is_meta and t.itemsize == 8 and t.is_floating_point()
    ]
    # Arithmetic passes a 0-dim CPU tensor to its kernel by value. All else copies it.
    assert crossing == {torch.ops.aten.mul.Tensor}


def test_what_reads_on_the_host_is_kept_out_of_cuda_graphs():
    for op in (myops.broadcast_args.default, myops.broadcast_to.Tensor):
        assert torch.Tag.cudagraph_unsafe in op.tags


@pytest.mark.long
def test_what_inductor_compiles_on_another_device(monkeypatch, compiler):
    monkeypatch.setattr(records, "has_kernel", lambda device: False)
    # As Triton does, this contracts multiply-adds.
    settings = {"force_disable_caches": True, "cpp.enable_floating_point_contract_flag": "fast"}
    layer = torch_ops.nn.YeoJohnson(5).fit(rows(200))
    cases = {
        name: [torch.cat(column) for column in zip(*make(torch.float32, 200).values(), strict=True)]
        for name, make in INPUTS.items()
    }

    def function(x):
        return layer(x), [unclamped(name)(*arguments) for name, arguments in cases.items()]

    def outcome(function):
        y, hard = function(x)
        return hard, (y, *torch.autograd.grad(y.sin().sum(), [x, layer.lambda1]))

    x = (rows(30) - 1).requires_grad_()
    with torch._inductor.config.patch(settings):
        (hard, trained), code = run_and_get_code(outcome, torch.compile(function, fullgraph=True))
    assert len(code) == 2
    assert not re.search(r"^[^#\n]*= torch.ops.myops", "\n".join(code), re.MULTILINE)
    expected = outcome(function)
    assert_close(hard, expected[0], rtol=1e-5, atol=torch.finfo().tiny, equal_nan=True)
    assert_close(trained, expected[1], rtol=1e-4, atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("kind", [torch_ops.nn.BoxCox, torch_ops.nn.YeoJohnson])
def test_a_compiled_training_step_keeps_within_metals_31_buffers(kind, monkeypatch, compiler):
    monkeypatch.setattr(records, "has_kernel", lambda device: False)
    # On Metal each fused group of loops is a kernel. On the CPU, adjacent groups would share one.
    monkeypatch.setattr("torch._inductor.codegen.cpp.CppScheduling.MAX_FUSED_KERNEL_ARGS_NUM", 0)
    x = rows(64).requires_grad_()
    layer = torch.compile(kind(5).fit(x), fullgraph=True)
    with torch._inductor.config.patch(force_disable_caches=True):
        _, code = run_and_get_code(lambda: layer(x).sum().backward())
    signatures = re.findall(r"void\s+kernel\((.*?)\)", "".join(code), re.DOTALL)
    assert 0 < max(signature.count("*") for signature in signatures) <= 31


@pytest.mark.parametrize("kind", [torch_ops.nn.BoxCox, torch_ops.nn.YeoJohnson])
@pytest.mark.parametrize(("clip", "training"), [(False, 0), (True, 0), (False, 0.5), (False, -40)])
def test_a_layer_on_awkward_columns_and_infinities(kind, clip, training):
    data = awkward_table(300)
    layer = kind(data.shape[1], clip=clip, nan=0).fit(data)
    layer.lambda1.data += training
    special = torch.tensor([[math.inf], [-math.inf], [math.nan], [0]]).expand(-1, data.shape[1])
    x = torch.cat([data[:40], -3 * data[:9], 50 * data[:9], special]).requires_grad_()

    def outcome():
        y = layer(x)
        by_x, by_lambda = torch.autograd.grad(y.sum(), [x, layer.lambda1])
        return y, by_x * (layer.high - layer.low), by_lambda

    expected = outcome()
    with AsIfOnAnotherDevice():
        results = outcome()
    assert_close(results[0], expected[0], rtol=1e-5, atol=1e-5)
    assert_close(results[1:], expected[1:], rtol=1e-3, atol=1e-4)


def test_a_layer_shifts_integers_exactly_where_there_is_no_float64(monkeypatch):
    x = 1_700_000_000 + torch.randint(1000, (99, 1))
    layer = torch_ops.nn.YeoJohnson(1).fit(x)
    expected = layer(x)
    monkeypatch.setattr("torch_ops._registry.layout._HAVE_FLOAT64", ())
    with AsIfOnAnotherDevice() as mode:
        assert_close(layer(x), expected, rtol=1e-5, atol=1e-5)
    assert not [op for op, _, gave in mode.calls for t in gave if t.dtype == torch.float64]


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
