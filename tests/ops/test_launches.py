"""What the operators do in eager mode on a device that has no kernel of ours."""

import itertools
import math
import random
import runpy

import pytest
import torch
from helpers import ROOT, assert_same_bits
from specs import for_each_operator, myops
from torch import tensor
from torch.testing import assert_close

import torch_ops
from torch_ops._averaging import batches

benchmark = runpy.run_path(str(ROOT / "benchmarks" / "launches.py"))
Launches = benchmark["Launches"]


@pytest.mark.parametrize("row", [r for r in benchmark["ROWS"] if r.most], ids=lambda r: r.label)
def test_the_count_of_operations(row):
    assert 0 < benchmark["measure"](row).count <= row.most


@for_each_operator(lambda spec: spec.op in (myops.lerp.Scalar, myops.select.default))
def test_the_layout_is_the_kernels(spec):
    for arguments in spec.samples(100, smooth=True):
        expected = spec.op(*arguments)
        if expected.is_floating_point() and expected.numel() > 0:
            with Launches():
                result = spec.op(*arguments)
            steps = zip(result.stride(), expected.stride(), expected.shape, strict=True)
            assert all(a == b or size == 1 for a, b, size in steps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("weight", [0, 1, True, 1e-60, 1 - 1e-12, 0.25, 0.75, -2, 1e60, math.nan])
def test_lerp_at_the_edges(weight, dtype):
    greatest = torch.finfo(dtype).max
    values = [0, 3, -greatest * 0.75, greatest * 0.75, math.inf, -math.inf, math.nan]
    self, end = tensor(list(itertools.product(values, repeat=2)), dtype=dtype).T
    expected, listed = torch_ops.lerp(self, end, weight), self.clone()
    with Launches():
        results = torch_ops.lerp(self, end, weight), torch_ops.lerp_(self.clone(), end, weight)
        torch_ops.foreach_lerp_([listed], [end], weight)
    for result in (*results, listed):
        assert_close(result, expected, equal_nan=True)


@pytest.mark.parametrize("batch", [5, 64, 2**20])
@pytest.mark.parametrize("weights", ["shared", "each", "tensors"])
def test_batches_round_as_the_kernel_does(batch, weights, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH", batch)
    shapes = [(), (0, 3), (7,), (3, 4, 9), (1, 70), (2,)] * 2
    dtypes = [torch.bfloat16, torch.float16, torch.float32, torch.bfloat16, torch.float16]
    start = [torch.randn(s).to(d) for s, d in zip(shapes, itertools.cycle(dtypes))]
    start[3] = start[3].permute(2, 0, 1)
    # These weights and ends make the products exact, with or without a fused multiply-add.
    end = [torch.randn(t.shape).bfloat16() for t in start]
    weight = {
        "shared": 0.125,
        "each": [2.0**-i for i in range(len(start))],
        "tensors": [0.5 ** torch.randint(9, t.shape[-1:]) for t in start],
    }[weights]

    def updated():
        state, generator = [t.clone() for t in start], torch.Generator().manual_seed(3)
        torch_ops.foreach_lerp_(state, end, weight, stochastic=True, generator=generator)
        return state

    with Launches():
        results = updated()
    for result, expected in zip(results, updated(), strict=True):
        assert_same_bits(result, expected)


def test_batches_read_everything_before_they_write(monkeypatch):
    monkeypatch.setattr(batches, "_BATCH", 3)
    rng = random.Random(0)
    for _ in range(200):
        memory = torch.randint(1000, [40]).float()
        expected, sizes = memory.clone(), [rng.randint(1, 6) for _ in range(3)]
        pairs = [[slice(i, i + n) for i in rng.choices(range(34), k=2)] for n in sizes]
        pairs += rng.sample(pairs, rng.randint(0, 1))  # a tied weight
        for target, end in pairs:
            expected[target] = memory[target] + (memory[end] - memory[target]) / 4
        with Launches():
            lists = ([memory[part] for part in side] for side in zip(*pairs, strict=True))
            torch_ops.foreach_lerp_(*lists, 0.25)
        assert torch.equal(memory, expected), pairs


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_an_averages_extra_memory_does_not_grow_with_the_model(dtype, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH", 1000)
    peaks = []
    for count, size in ((2, 1000), (20, 1000), (1, 20_000)):
        # The tensors are slices of one buffer, as FSDP makes them.
        averages, values = (list(torch.rand(count, size, dtype=dtype)) for _ in range(2))
        with Launches() as launches:
            torch_ops.swa_utils.get_ema_multi_avg_fn()(averages, values, 5)
        peaks.append(launches.peak_bytes)
    assert len(set(peaks)) == 1


@pytest.mark.parametrize("name", ["box_cox", "inv_box_cox", "yeo_johnson", "inv_yeo_johnson"])
def test_only_the_wanted_gradient_is_computed(name):
    def count(*wanted):
        leaves = [torch.rand(4).requires_grad_(flag) for flag in wanted]
        y = getattr(torch_ops, name)(*leaves)
        with Launches() as launches:
            y.backward(y)
        return launches.count

    # The chain rule alone takes fewer than 15 operations for each gradient.
    assert count(True, False) + 30 < count(True, True) > count(False, True) + 15


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.uint32], ids=str)
@pytest.mark.parametrize("shift", [-1_700_000_001, -1_700_000_001.5, tensor(-1_700_000_001), 1e30])
def test_integers_are_shifted_exactly_without_float64(dtype, shift, monkeypatch):
    x = tensor([1_700_000_002, 1_700_000_050, 1_700_090_001, 2**31 - 1, 0]).to(dtype)
    sums = (x.double() + shift).clamp(min=1e-6)
    lambda1 = torch.zeros(5, requires_grad=True)
    monkeypatch.setattr("torch_ops._registry.layout._HAVE_FLOAT64", ())
    with Launches():
        y = torch_ops.box_cox(x, lambda1, shift)
        y.backward(torch.ones(5))
        as_batch = torch_ops.batch_box_cox(x[None], 0, shift)[0]
    assert_close((y, as_batch), (sums.log().float(),) * 2)
    assert_close(lambda1.grad, sums.log().square().float() / 2)
