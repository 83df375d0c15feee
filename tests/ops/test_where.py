"""`where` beside `torch.where`."""

import itertools
import math

import pytest
import torch
from helpers import assert_same_bits
from source import COMPLEX, FLOATS, INTEGERS
from specs import for_each_operator, myops

from torch_ops import where


def test_a_mask_for_each_feature_on_a_square_batch():
    mask, x = torch.tensor([True, False]), torch.tensor([[1, 2], [3, 4]])
    assert where(mask, x, 0).tolist() == [[1, 0], [3, 0]]


@for_each_operator(lambda spec: spec.op.overloadpacket is myops.where)
def test_the_bits_and_the_layout_are_torchs(spec):
    for arguments in spec.samples(300):
        if not {getattr(a, "dtype", None) for a in arguments} & {
            torch.uint16,
            torch.uint32,
            torch.uint64,
        }:
            result, expected = spec.op(*arguments), torch.where(*arguments)
            assert_same_bits(result, expected)
            steps = zip(result.stride(), expected.stride(), expected.shape, strict=True)
            assert result.numel() == 0 or all(a == b or size == 1 for a, b, size in steps)


@pytest.mark.parametrize("dtype", FLOATS + COMPLEX + INTEGERS, ids=str)
def test_every_pair_of_branches_is_promoted_or_refused_as_in_torch(dtype):
    def outcome(function, *branches):
        try:
            return function(torch.tensor([True, False]), *branches)
        except RuntimeError:
            return None

    others = [True, -1, 300, 2**40 + 1, 0.1, 1 + 2**-11 + 2**-30, 1e9, 1e300, -math.inf, 1j]
    others += [torch.ones(shape, dtype=d) for shape in ((), 2) for d in FLOATS + COMPLEX + INTEGERS]
    for x, other in itertools.product(
        (torch.ones(2, dtype=dtype), torch.ones((), dtype=dtype)), others
    ):
        for branches in ((x, other), (other, x)):
            result, expected = outcome(where, *branches), outcome(torch.where, *branches)
            if expected is not None:
                assert result is not None, branches
                assert_same_bits(result, expected)


def test_other_errors_name_it():
    mask, x = torch.ones(2) > 0, torch.ones(2)
    for arguments in ((mask, x.to("meta"), 0), (mask, x, x.to_sparse())):
        with pytest.raises(RuntimeError, match=r"^where: "):
            myops.where(*arguments)
