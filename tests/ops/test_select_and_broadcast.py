import itertools

import numpy as np
import pytest
import torch
from source import COMPLEX, FLOATS, INTEGERS
from torch import tensor
from torch.testing import assert_close

from torch_ops import broadcast_args, broadcast_to, select

pytestmark = pytest.mark.kernel


def test_a_mask_that_fits_the_trailing_dimensions_gets_a_hint():
    with pytest.raises(RuntimeError, match="it fits the trailing dimensions, so use where"):
        select(torch.ones(3) > 0, torch.ones(4, 2, 3), 0)


def test_select_picks_rows():
    x = tensor([[1, 2], [3, 4]])
    assert select(tensor([True, False]), x, -x).tolist() == [[1, 2], [-3, -4]]


@pytest.mark.parametrize(
    "dtype", [torch.float8_e5m2, torch.bfloat16, torch.float32, torch.complex128], ids=str
)
@pytest.mark.parametrize("mask_shape", [(40,), (40, 300)])
def test_bits_are_copied_unchanged(dtype, mask_shape):
    x, y = torch.randint(256, (2, 40, 300, dtype.itemsize), dtype=torch.uint8)  # NaNs included
    mask = torch.rand(mask_shape) < 0.5
    result = select(mask, x.view(dtype)[..., 0], y.view(dtype)[..., 0])
    assert torch.equal(result[..., None].view(torch.uint8), torch.where(mask.view(40, -1, 1), x, y))
    copied = broadcast_to(x.view(dtype), [2, 40, 300, 3]).view(torch.uint8)
    assert torch.equal(copied, x.repeat(2, 1, 1, 3))


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int16, torch.float32, torch.float64, torch.complex128], ids=str
)
def test_rows_of_every_width(dtype):
    for rows, width in itertools.product((3, 16, 531), range(1, 68)):
        raw = torch.randint(256, (2, rows, width + 2, dtype.itemsize), dtype=torch.uint8)
        x, y = raw.view(dtype)[:, :, 1:-1, 0]  # signalling NaNs included
        flags = torch.tensor([0, 0, 0, 1, 2, 255], dtype=torch.uint8)[torch.randint(6, [rows])]
        for other in (y, y[:1].expand_as(x), y[0, 0].expand_as(x)):
            expected = torch.stack([other, x])[(flags != 0).long(), torch.arange(rows)]
            result = select(flags.view(torch.bool), x, other)
            assert torch.equal(result.view(torch.uint8), expected.view(torch.uint8))
        column = raw[0, :, 0].contiguous()
        result = broadcast_to(column.view(dtype), [rows, width])
        assert torch.equal(result.view(torch.uint8), column.repeat(1, width))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int32, torch.bool], ids=str)
@pytest.mark.parametrize("number", [0, True, 0.5, -torch.inf, 1j])
def test_a_number_as_one_branch_behaves_as_in_torch_where(dtype, number):
    mask, x = tensor([True, False]), torch.ones(2, dtype=dtype)
    for branches in ((x, number), (number, x)):
        result, expected = select(mask, *branches), torch.where(mask, *branches)
        assert result.dtype == expected.dtype
        assert torch.equal(result.to(torch.complex128), expected.to(torch.complex128))


@pytest.mark.parametrize("x", [True, 3, 0.5, 1j])
@pytest.mark.parametrize("y", [False, -1, 2.5])
def test_two_numbers(x, y):
    mask = tensor([[True], [False]])
    assert_close(select(mask, x, y), torch.where(mask, x, y))


@pytest.mark.parametrize("autocast", [False, True])
def test_branches_are_promoted_as_in_torch_where(autocast):
    branches = [torch.ones(s, dtype=d) for s in ([], [2]) for d in FLOATS + INTEGERS + COMPLEX[1:]]
    mask = tensor([True, False])
    with torch.autocast("cpu", enabled=autocast):
        for x, y in itertools.product(branches, repeat=2):
            if torch.complex128 not in (x.dtype, y.dtype) or 2 not in (x.itemsize, y.itemsize):
                assert_close(select(mask, x, y * 0), torch.where(mask, x, y * 0))


def test_broadcast_to_alternating_pattern():
    x = torch.arange(4).view(2, 1, 2, 1)
    assert torch.equal(broadcast_to(x, [2, 2, 2, 2]), x.expand(2, 2, 2, 2))


def test_broadcast_to_keeps_a_size_at_minus_one_and_can_empty_a_dimension():
    assert broadcast_to(torch.ones(3, 1), [2, -1, 0]).shape == (2, 3, 0)


def test_high_rank():
    x = torch.randn([2, 1] * 7 + [1] * 30)
    shape = [2] * 14 + [1] * 30
    assert torch.equal(broadcast_to(x, shape), x.expand(shape))


def test_the_packet_picks_the_overload():
    x, myops = torch.ones(1), torch.ops.myops
    assert myops.broadcast_to(x, [2]).shape == myops.broadcast_to(x, tensor([2])).shape == (2,)
    with pytest.raises(RuntimeError, match=r"no negative size, got \[-1\]"):
        myops.broadcast_to(x, tensor([-1]))
    assert myops.lerp(x, x, tensor(0.5, requires_grad=True)).requires_grad


@pytest.mark.allocates
def test_a_shape_that_cannot_be_allocated():
    with pytest.raises(torch.OutOfMemoryError, match="broadcast_to: cannot allocate"):
        broadcast_to(torch.ones(1), [2**30, 2**30])


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [([4, 0, 1], [1, 6], [4, 0, 6]), ([3_000_000_000], [1], [3_000_000_000]), ([], [], [])],
)
def test_broadcast_args(a, b, expected):
    assert broadcast_args(tensor(a).long(), tensor(b).long()).tolist() == expected


@pytest.mark.parametrize(("a", "b"), [([2, 3], [4]), ([0], [2]), ([-1], [1])])
def test_broadcast_args_errors_show_both_shapes(a, b):
    for shapes in itertools.product((a, tensor(a)), (b, tensor(b))):
        with pytest.raises(RuntimeError) as error:
            broadcast_args(*shapes)
        assert f"broadcast_args: shape1 {a} and shape2 {b}" in str(error.value)


def test_broadcast_args_takes_sequences():
    x = torch.ones(3, 1)
    for target in ([2, 1, 4], torch.Size([2, 1, 4]), np.array([2, 1, 4], np.int32)):
        result = broadcast_args(x.shape, target)
        assert type(result) is torch.Size and result == (2, 3, 4)
    assert torch.ops.myops.broadcast_args(x.shape, (2, 1, 4)) == [2, 3, 4]
    assert broadcast_args((), []) == ()
    assert_close(broadcast_args(x.shape, tensor([2, 1, 4], dtype=torch.int32)), tensor([2, 3, 4]))
    with pytest.raises(RuntimeError, match="argument 'shape1'"):
        broadcast_args([1.5], [1])
