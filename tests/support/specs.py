"""Samples, a reference and errors for each operator. The generic tests run over all of them."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import references
import samples
import torch
from samples import sizes
from source import Source

myops = torch.ops.myops


@dataclass(eq=False)
class Spec:
    op: Callable
    sample: Callable  # Source -> arguments
    reference: Callable  # independent of the package
    errors: list = field(default_factory=list)  # (arguments, part of the message)
    copies: bool = False  # its results are bit for bit those of the reference
    differentiable: bool = True
    varied: int = 3  # the leading arguments to differentiate by and to batch

    def __post_init__(self):
        self.mutates = self.op._schema.is_mutable

    def samples(self, count, **options):
        return [self.sample(Source(random.Random(seed), **options)) for seed in range(count)]


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


def lerp_errors(weight):
    return [
        (
            (ones(2, dtype=torch.int64), ones(2), weight),
            "self must be floating or complex, got torch.int64",
        ),
        (
            (ones(2), ones(2, dtype=torch.bool), weight),
            "end must be floating or complex, got torch.bool",
        ),
        ((ones(2), ones(3), weight), "end of shape [3]"),
    ]


def lerp_inplace_errors(weight):
    return [
        *lerp_errors(weight),
        (
            (ones(3), ones(2, 3), weight),
            "end of shape [2, 3] does not broadcast to self's shape [3]",
        ),
        ((ones(1).expand(3), ones(3), weight), "may overlap itself"),
        ((ones(5).unfold(0, 3, 1), ones(3), weight), "may overlap itself"),
        (
            (ones(2), ones(2, dtype=torch.complex64), weight),
            "cannot hold a result of dtype torch.complex64",
        ),
    ]


TRANSFORM_ERRORS = [
    ((ones(2, dtype=torch.complex64), ones()), "self must have a real dtype, got torch.complex64"),
    ((ones(2), ones(dtype=torch.complex64)), "lambda1 must have a real dtype"),
    ((ones(3), ones(2, 3)), "lambda1 of shape [2, 3] does not broadcast to self's shape [3]"),
    ((ones(2, 3), ones(3), ones(2)), "lambda2 of shape [2] does not broadcast"),
]

LAYER_OPTIONS = 0, True, 1, True, None, None, None, 0, None, None

SPECS = [
    Spec(
        myops.lerp.default,
        samples.lerp,
        references.lerp,
        [*lerp_errors(ones()), ((ones(2), ones(2), ones(3)), "weight of shape [3]")],
    ),
    Spec(
        myops.lerp.Scalar, lambda s: samples.lerp(s, number=True), references.lerp, lerp_errors(0.5)
    ),
    Spec(
        myops.lerp_.default,
        lambda s: samples.lerp(s, in_place=True),
        references.lerp_inplace,
        [*lerp_inplace_errors(ones()), ((ones(2), ones(2), ones(1, 2)), "weight of shape [1, 2]")],
    ),
    Spec(
        myops.lerp_.Scalar,
        lambda s: samples.lerp(s, number=True, in_place=True),
        references.lerp_inplace,
        lerp_inplace_errors(0.5),
    ),
    Spec(
        myops.foreach_lerp_.default,
        samples.foreach,
        lambda self, end, w: [
            references.lerp_inplace(*pair, w) for pair in zip(self, end, strict=True)
        ],
        [
            (([ones(2)], [ones(2), ones(2)], 0.5), "one length, got 1 and 2"),
            (
                ([ones(2), ones(3)], [ones(2), ones(1)], 0.5),
                "(pair 1): self and end must be of one shape",
            ),
            (([ones(2), ones(2)], [ones(2), ones(2, dtype=torch.int32)], 0.5), "got torch.int32"),
            (([ones(2), ones(1).expand(2)], [ones(2), ones(2)], 0.5), "may overlap itself"),
        ],
        differentiable=False,
    ),
    Spec(
        myops.box_cox.default,
        lambda s: samples.transform(s, 0.1, 9, [0, -5, *samples.NON_FINITE]),
        references.box_cox,
        TRANSFORM_ERRORS,
    ),
    Spec(
        myops.inv_box_cox.default,
        lambda s: samples.transform(s, -1, 1, [0, -7, *samples.NON_FINITE]),
        references.inv_box_cox,
        TRANSFORM_ERRORS,
    ),
    Spec(
        myops.yeo_johnson.default,
        lambda s: samples.yeo_johnson(s, 3),
        references.yeo_johnson,
        TRANSFORM_ERRORS[:3],
    ),
    Spec(
        myops.inv_yeo_johnson.default,
        lambda s: samples.yeo_johnson(s, 0.9),
        references.inv_yeo_johnson,
        TRANSFORM_ERRORS[:3],
    ),
    Spec(
        myops._fitted_curve.default,
        samples.layer,
        references.layer,
        [
            ((*[ones(2)] * 7, ones(3), *[ones(2)] * 10, *LAYER_OPTIONS), "std of shape [3]"),
            (
                (ones(2), ones(2), sizes(1), *[ones(2)] * 15, *LAYER_OPTIONS),
                "offset must be floating",
            ),
            ((*[ones(2)] * 13, *[ones(2).half()] * 5, *LAYER_OPTIONS), "damping is torch.float16"),
        ],
        varied=2,
    ),
    Spec(
        myops.batch_box_cox.default,
        samples.batch_box_cox,
        references.batch_box_cox,
        [
            ((ones(), ones(1), ones(1)), "data must have a batch dimension"),
            ((ones(2, 3), ones(2), ones(3)), "lambda1 of shape [2] must have one element for each"),
            ((ones(2, 3), ones(3), ones(1)), "lambda2 of shape [1]"),
            ((ones(2, dtype=torch.complex64), ones(1), ones(1)), "data must have a real dtype"),
        ],
    ),
    Spec(
        myops.select.default,
        samples.select,
        references.select,
        [
            ((ones(2), ones(2), ones(2)), "got torch.float32; pass condition != 0"),
            ((ones(2) > 0, ones(2), ones(3)), "x of shape [2] and y of shape [3]"),
            ((ones(2, 3) > 0, ones(2), ones(2)), "condition of shape [2, 3]"),
            ((ones(2) > 0, ones(1, 3), ones(3)), "condition of shape [2]"),
            (
                (ones(3) > 0, ones(4, 2, 3), ones()),
                "does not match the leading dimensions of the result's shape [4, 2, 3]",
            ),
        ],
        copies=True,
    ),
    Spec(
        myops.where.default,
        samples.where,
        references.where,
        [
            ((ones(2), ones(2), ones(2)), "got torch.float32; pass condition != 0"),
            ((ones(2) > 0, ones(2, 3), ones()), "input of shape [2, 3] does not broadcast"),
            ((ones() > 0, ones(2), ones(3)), "other of shape [3] does not broadcast"),
        ],
        copies=True,
    ),
    Spec(
        myops.broadcast_to.default,
        samples.broadcast_to,
        references.broadcast_to,
        [
            ((ones(2, 3), [3]), "self of shape [2, 3] does not broadcast to shape [3]"),
            ((ones(3), [2, 1]), "does not broadcast to shape [2, 1]"),
            ((ones(3), [-1, 3]), "shape [-1, 3]"),
            ((ones(1), [-2]), "shape [-2]"),
            ((ones(1), [2**40, 2**40]), "byte count overflows"),
        ],
        copies=True,
    ),
    Spec(
        myops.broadcast_to.Tensor,
        lambda s: samples.broadcast_to(s, as_tensor=True),
        references.broadcast_to,
        [
            ((ones(1), ones(2)), "shape must be int32 or int64, got torch.float32"),
            ((ones(1), sizes(2, 2)[None]), "shape must be 1-D, got shape [1, 2]"),
        ],
        copies=True,
    ),
    Spec(
        myops.broadcast_args.default,
        samples.broadcast_args,
        references.broadcast_args,
        [
            ((sizes(1), sizes(1, dtype=torch.int32)), "must share a dtype"),
            ((ones(1), ones(1)), "shape1 must be int32 or int64"),
            ((sizes(1), sizes(1)[0]), "shape2 must be 1-D, got shape []"),
        ],
        copies=True,
        differentiable=False,
    ),
]


def transform_with_numbers(op, *places):
    """The spec of an overload that takes a number at each of the places."""
    (tensors,) = [spec for spec in SPECS if spec.op is op.overloadpacket.default]
    first, *lambdas = [a.name for a in op._schema.arguments if not a.kwarg_only]
    rest = [0.5 if i in places else ones() for i in range(1, len(lambdas) + 1)]
    return Spec(
        op,
        lambda s: samples.with_numbers(tensors.sample(s), s, *places),
        tensors.reference,
        [((ones(2, dtype=torch.complex64), *rest), f"{first} must have a real dtype")],
    )


def select_with_numbers(op, *places):
    branches = [0.5 if i in places else ones(2) for i in (1, 2)]
    is_where = op.overloadpacket is myops.where
    sample = samples.where_with_numbers if is_where else samples.select_with_numbers
    return Spec(
        op,
        lambda s: sample(s, *places),
        references.where if is_where else references.select_with_numbers,
        [((ones(2), *branches), "condition must be bool")],
        copies=True,
        differentiable=len(places) < 2,
    )


def broadcast_args_with_lists(op, *places):
    return Spec(
        op,
        lambda s: samples.broadcast_args_with_lists(s, *places),
        references.broadcast_args_with_lists,
        copies=True,
        differentiable=False,
    )


NUMBER_SPECS = [
    transform_with_numbers(myops.box_cox.Scalar, 1),
    transform_with_numbers(myops.box_cox.Tensor_Scalar, 2),
    transform_with_numbers(myops.box_cox.Scalar_Scalar, 1, 2),
    transform_with_numbers(myops.inv_box_cox.Scalar, 1),
    transform_with_numbers(myops.inv_box_cox.Tensor_Scalar, 2),
    transform_with_numbers(myops.inv_box_cox.Scalar_Scalar, 1, 2),
    transform_with_numbers(myops.batch_box_cox.Scalar, 1),
    transform_with_numbers(myops.batch_box_cox.Tensor_Scalar, 2),
    transform_with_numbers(myops.batch_box_cox.Scalar_Scalar, 1, 2),
    transform_with_numbers(myops.yeo_johnson.Scalar, 1),
    transform_with_numbers(myops.inv_yeo_johnson.Scalar, 1),
    select_with_numbers(myops.select.ScalarSelf, 1),
    select_with_numbers(myops.select.ScalarOther, 2),
    select_with_numbers(myops.select.Scalar, 1, 2),
    select_with_numbers(myops.where.ScalarSelf, 1),
    select_with_numbers(myops.where.ScalarOther, 2),
    select_with_numbers(myops.where.Scalar, 1, 2),
    broadcast_args_with_lists(myops.broadcast_args.List_Tensor, 0),
    broadcast_args_with_lists(myops.broadcast_args.Tensor_List, 1),
    broadcast_args_with_lists(myops.broadcast_args.List, 0, 1),
]
SPECS += NUMBER_SPECS

# One overload gives no tensor, so tests/ops/test_numbers.py covers it in place of a spec.
PUBLIC_OVERLOADS = [s.op for s in SPECS if "::_" not in s.op.name()] + [myops.broadcast_args.Sizes]


# The overloads that take numbers all forward to the tensor forms in one way. `make test` runs the
# generic tests over these three, and leaves the others to `make long`.
_SOME_OVERLOADS = myops.box_cox.Scalar_Scalar, myops.select.ScalarOther, myops.broadcast_args.List


def for_each_operator(keep=lambda spec: True):
    def marks(spec):
        is_left = spec in NUMBER_SPECS and spec.op not in _SOME_OVERLOADS
        return [pytest.mark.long] if is_left else []

    cases = [pytest.param(s, id=s.op.__name__, marks=marks(s)) for s in SPECS if keep(s)]
    return pytest.mark.parametrize("spec", cases)


def call(spec, arguments, op=None):
    """The results as a list, also those of an operator that writes to its first argument."""
    result = (op or spec.op)(*arguments)
    result = arguments[0] if spec.mutates else result
    return result if isinstance(result, list) else [result]


def assert_agrees(spec, results, expected):
    for result, wanted in zip(
        results, expected if isinstance(expected, list) else [expected], strict=True
    ):
        eps = 0 if spec.copies else torch.finfo(wanted.dtype).eps
        # The references round too, and an absolute term allows for cancellation.
        ulps = 1 if wanted.itemsize == 2 else 24
        torch.testing.assert_close(result, wanted, rtol=ulps * eps, atol=ulps * eps, equal_nan=True)
