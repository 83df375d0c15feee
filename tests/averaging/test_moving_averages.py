"""foreach_lerp_'s arguments, stochastic rounding and AveragedModel."""

import copy
import math
import pickle
import random

import pytest
import torch
from helpers import assert_same_bits, largest_allocation
from pickles import our_names_in_pickle
from specs import PUBLIC_OVERLOADS
from torch import nn, tensor
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close

import torch_ops
from torch_ops import foreach_lerp_, lerp_
from torch_ops.swa_utils import get_ema_multi_avg_fn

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
    tied, other, small = (torch.zeros(n, dtype=torch.bfloat16) for n in (9, COUNT, 9))
    end = torch.full([COUNT], 8.0)
    lists = [tied, other, tied.detach(), small[1:]], [end[:9], end, end[:9], small[:-1]]
    assert largest_allocation(lambda: foreach_lerp_(*lists, weight, stochastic=stochastic)) < 100
    assert (tied == 2).all() and (other == 2).all()


@pytest.mark.parametrize("weight", [0.25, tensor(0.25), [0.25] * 2], ids=str)
@pytest.mark.parametrize("stochastic", [False, True])
def test_an_end_that_would_broadcast_is_refused(weight, stochastic):
    state = [torch.zeros(3).half(), torch.zeros(3).half()]
    with pytest.raises(RuntimeError, match=r"\(pair 1\): self and end must be of one shape"):
        foreach_lerp_(state, [torch.ones(3), torch.ones(1)], weight, stochastic=stochastic)
    assert not any(t.any() for t in state)


def test_the_columns_of_one_matrix():
    matrix = torch.randint(30, (64, 400)).float()  # The results are exact.
    expected = matrix.clone()
    expected[:, ::2] += (matrix[:, 1::2] - matrix[:, ::2]) / 4
    columns = matrix.unbind(1)
    foreach_lerp_(columns[::2], columns[1::2], 0.25)
    assert torch.equal(matrix, expected)


def test_any_blocks_of_one_matrix_are_read_before_they_are_written():
    rng = random.Random(0)

    def block(height, width):
        """Its rows are 12 or 24 elements apart, and may run past the end of the matrix's rows."""
        return [height, width], [rng.choice([12, 12, 12, 24]), 1], rng.randrange(48)

    for _ in range(2000):
        shapes = [(rng.randint(1, 4), rng.randint(1, 4)) for _ in range(rng.randint(1, 3))]
        pairs = [(block(*shape), block(*shape)) for shape in shapes]
        memory = torch.randint(1000, [132]).float()
        expected = memory.clone()
        for target, end in pairs:
            start = memory.as_strided(*target)
            expected.as_strided(*target).copy_(start + (memory.as_strided(*end) - start) / 4)
        targets, ends = ([memory.as_strided(*v) for v in side] for side in zip(*pairs, strict=True))
        foreach_lerp_(targets, ends, 0.25)
        assert torch.equal(memory, expected), pairs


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


@pytest.mark.parametrize(
    "update", [lerp_, lambda a, b, w, **options: foreach_lerp_([a], [b], w, **options) or a]
)
def test_a_generator_takes_the_place_of_the_global_one(update):
    start, end = torch.rand(2, 1000).bfloat16()
    torch.manual_seed(7)
    expected = [update(start.clone(), end, 0.3, stochastic=True) for _ in range(2)]
    assert not torch.equal(*expected)
    generator, before = torch.Generator().manual_seed(7), torch.get_rng_state()
    for wanted in expected:
        result = update(start.clone(), end, 0.3, stochastic=True, generator=generator)
        assert_same_bits(result, wanted)
    assert torch.equal(torch.get_rng_state(), before)


def test_errors_of_a_stochastic_lerp_bear_its_name():
    for device in ("cpu", "meta"):
        state, end = torch.ones(2, device=device).half(), torch.ones(3, device=device)
        with pytest.raises(RuntimeError, match=r"^lerp_: end of shape \[3\]"):
            lerp_(state, end, 0.5, stochastic=True)


@pytest.mark.parametrize("name", ["_foreach_lerp_", "_foreach_lerp_whole_"])
def test_the_schemas_that_exported_programs_hold_still_work(name):
    state = torch.zeros(2, 3).half()
    getattr(torch.ops.myops, name)([state], [tensor([4.0, 8, 12])], [tensor(0.25)], tensor(1), True)
    assert state.tolist() == [[1, 2, 3]] * 2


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
    model, update = network().to(dtype), get_ema_multi_avg_fn(0.9)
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


def test_pickles_record_only_public_names():
    update = get_ema_multi_avg_fn(0.3, stochastic=False)
    average = AveragedModel(nn.Linear(2, 2), multi_avg_fn=update)
    functions = [getattr(torch_ops, op.overloadpacket.__name__) for op in PUBLIC_OVERLOADS]
    names = our_names_in_pickle((average, functions))
    assert len(names) == len(set(functions)) + 1
    assert [name for name in names if "._" in name] == []
    assert pickle.loads(pickle.dumps(update)) == update


def average_towards_two(update, counts, dtype=torch.bfloat16):
    state, end = torch.ones(4096, dtype=dtype), torch.full([4096], 2.0, dtype=dtype)
    for count in counts:
        update([state], [end], count)
    return state.double()


@short
@pytest.mark.parametrize(
    "counts", [range(2000), torch.arange(2000), [None] * 2000], ids=["int", "tensor", "None"]
)
def test_a_16_bit_average_does_not_stall(dtype, counts):
    state = average_towards_two(get_ema_multi_avg_fn(), counts, dtype)
    assert state.mean().item() == pytest.approx(2 - 0.999**2000, abs=0.003)
    # If the updates round independently, their variances add up, each decayed by the later updates.
    unit, steps = torch.finfo(dtype).eps, torch.arange(2000).double()
    share = (0.001 * 0.999**steps / unit) % 1
    variance = (share * (1 - share) * unit**2 * 0.999 ** (2 * steps.flip(0))).sum()
    assert state.std().item() == pytest.approx(variance.sqrt().item(), rel=0.1)


def test_an_average_can_be_rounded_to_nearest():
    assert (average_towards_two(get_ema_multi_avg_fn(stochastic=False), range(50)) == 1).all()


def test_a_bad_decay_is_refused():
    with pytest.raises(ValueError, match="decay"):
        get_ema_multi_avg_fn(1.5)


def test_a_resumed_average_is_the_same_whatever_the_global_generator_holds():
    first, later = (nn.Linear(40, 40, dtype=torch.bfloat16) for _ in range(2))

    def new_average():
        return AveragedModel(first, multi_avg_fn=get_ema_multi_avg_fn())

    def follow(average, model, updates):
        before = torch.get_rng_state()
        for _ in range(updates):
            average.update_parameters(model)
        assert torch.equal(torch.get_rng_state(), before)
        return average

    unbroken = follow(follow(new_average(), first, 1), later, 20)
    assert not torch.equal(unbroken.module.weight, first.weight)
    torch.manual_seed(1)
    resumed = new_average()
    resumed.load_state_dict(follow(follow(new_average(), first, 1), later, 7).state_dict())
    assert_close(follow(resumed, later, 13).state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_a_compiled_average_rounds_as_an_eager_one(compiler):
    update = get_ema_multi_avg_fn()
    compiled = torch.compile(lambda *a: update(*a), fullgraph=True, backend="aot_eager")
    counts = [tensor(count) for count in range(20)]
    assert torch.equal(average_towards_two(compiled, counts), average_towards_two(update, counts))
    assert compiler["stats"]["unique_graphs"] == 1
