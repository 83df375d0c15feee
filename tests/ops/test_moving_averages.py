"""foreach_lerp_'s arguments, stochastic rounding and AveragedModel."""

import copy
import math
import pickle

import pytest
import torch
from helpers import assert_same_bits, largest_allocation
from torch import nn, tensor
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close

import torch_ops
from torch_ops import foreach_lerp_, lerp_

pytestmark = pytest.mark.kernel

short = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
COUNT = 2**18


def test_every_kind_of_weight():
    state, end = ([torch.rand(3, 2), torch.rand(5)] for _ in range(2))
    tensors = [torch.rand(3, 2), torch.rand(5)]
    for weight in (0.25, 1 / (tensor(3) + 1), [0.25, 0.5], tensors, (tensors[0][0], 0.5)):
        weights = weight if isinstance(weight, list | tuple) else [weight] * 2
        expected = list(map(torch.lerp, state, end, weights))
        foreach_lerp_(iter(state), tuple(end), weight)
        assert_close(state, expected)
    for weight, message in (([0.5], "each of 2 pairs, got 1"), (torch.ones(2), "must be 0-dim")):
        with pytest.raises(RuntimeError, match=message):
            foreach_lerp_(state, end, weight)


@pytest.mark.parametrize("stochastic", [False, True])
@pytest.mark.parametrize("weight", [0.25, tensor(0.25), [0.25] * 4], ids=str)
def test_tied_pairs_move_once_and_only_overlapping_ones_are_copied(weight, stochastic):
    tied, other, small = (torch.zeros(n, dtype=torch.bfloat16) for n in (COUNT, COUNT, 9))
    end = torch.full([COUNT], 8.0)
    lists = [tied, other, tied.detach(), small[1:]], [end, end, end.detach(), small[:-1]]
    assert largest_allocation(lambda: foreach_lerp_(*lists, weight, stochastic=stochastic)) < 100
    assert (tied == 2).all() and (other == 2).all()


def rounded_up(dtype, below=1.0, share=0.5, pairs=1):
    """Whether each element went to the next value, where the exact result is `share` of the way."""
    start = tensor(below, dtype=dtype)
    above = start.nextafter(tensor(math.copysign(math.inf, below), dtype=dtype))
    state = [start.repeat(COUNT) for _ in range(pairs)]
    foreach_lerp_(state, [above.expand(COUNT)] * pairs, share, stochastic=True)
    state = torch.stack(state)
    assert ((state == start) | (state == above)).all()
    return (state == above).double()


@short
@pytest.mark.parametrize("share", [2**-10, 0.25, 0.5, 1 - 2**-7])
def test_rounding_is_unbiased(dtype, share):
    info = torch.finfo(dtype)
    subnormals = [0.0, 3 * info.tiny * info.eps, -info.tiny * (1 - info.eps)]
    for below in (1.0, -3.0, 2 - info.eps, info.max / 2, info.tiny, *subnormals):
        error = rounded_up(dtype, below, share).mean() - share
        assert abs(error) < 4.5 * math.sqrt(share * (1 - share) / COUNT), below


@short
@pytest.mark.parametrize("share", [0.5, 0.03])
def test_neighbours_pairs_and_calls_are_uncorrelated(dtype, share):
    draws = torch.cat([rounded_up(dtype, share=share, pairs=3) for _ in range(3)])
    lags = [1, 2, 3, 4, 16, 64, 256, 1024, 2**16]
    series = torch.cat([draws, *(draws[:2].roll(lag, 1) for lag in lags)])
    assert series.corrcoef().fill_diagonal_(0).abs().max() < 4.5 / math.sqrt(COUNT)


@short
def test_what_needs_no_rounding_is_unchanged(dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    assert_same_bits(lerp_(torch.ones_like(every), every, 1, stochastic=True) + 0, every + 0)
    nan = tensor([0x7FFFFFFF, -1, 0x7F800001], dtype=torch.int32).view(torch.float32)
    assert lerp_(torch.ones(3, dtype=dtype), nan, 0.5, stochastic=True).isnan().all()


def test_wider_dtypes_ignore_the_flag():
    a, b = torch.rand(2, 100)
    before = torch.get_rng_state()
    assert_same_bits(lerp_(a.clone(), b, 0.3, stochastic=True), torch.lerp(a, b, 0.3))
    assert torch.equal(torch.get_rng_state(), before)


@short
def test_the_bits_follow_the_seed_and_the_logical_index(dtype):
    start, end = torch.rand(301, 517).to(dtype), torch.rand(517)

    def result(state, seed=1, threads=1):
        torch.manual_seed(seed)
        torch.set_num_threads(threads)
        return lerp_(state.copy_(start), end, 0.3, stochastic=True)

    expected = result(start.clone())
    for state in (start.clone(), start.T.contiguous().T, start.new_empty(301, 1034)[:, ::2]):
        assert_same_bits(result(state, threads=3), expected)
    assert not torch.equal(result(start.clone(), seed=2), expected)
    assert largest_allocation(lambda: lerp_(start, end, 0.3, stochastic=True)) < 100


def test_rounding_has_no_derivative():
    with pytest.raises(RuntimeError, match="stochastic rounding has no derivative"):
        lerp_(torch.ones(2).half(), torch.ones(2, requires_grad=True), 0.5, stochastic=True)


def network():
    model = nn.Sequential(torch_ops.nn.YeoJohnson(8).fit(torch.randn(50, 8)), nn.Linear(8, 8))
    model += nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 8))
    model[3].weight = model[1].weight
    model.register_buffer("flag", tensor(False))
    return model


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_averaged_model(dtype):
    if dtype != torch.float32 and torch.__version__ < "2.13":
        pytest.skip("an older AveragedModel refuses mixed dtypes itself")
    model, update = network().to(dtype), torch_ops.swa_utils.get_ema_multi_avg_fn(0.9)
    average = AveragedModel(model, multi_avg_fn=update, use_buffers=True).float()
    average.update_parameters(model)
    expected = copy.deepcopy(average.module.state_dict())
    expected = {name: value.clone() for name, value in expected.items()}  # untied
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        model(torch.randn(16, 8, dtype=dtype)).square().mean().backward()
        optimizer.step()
        model.flag.logical_not_()
        average = pickle.loads(pickle.dumps(average))
        average.update_parameters(model)
        for name, value in model.state_dict().items():
            is_float = value.is_floating_point()
            expected[name] = 0.9 * expected[name] + 0.1 * value.float() if is_float else value
    assert_close(dict(average.module.state_dict()), expected)


def test_a_bfloat16_average_does_not_stall():
    state, end = [torch.ones(4096, dtype=torch.bfloat16)], [torch.full([4096], 2.0).bfloat16()]
    update = torch_ops.swa_utils.get_ema_multi_avg_fn(stochastic=True)
    for step in range(1000):
        update(state, end, step)
    assert state[0].double().mean().item() == pytest.approx(2 - 0.999**1000, abs=0.003)
    with pytest.raises(ValueError, match="decay"):
        torch_ops.swa_utils.get_ema_multi_avg_fn(1.5)
