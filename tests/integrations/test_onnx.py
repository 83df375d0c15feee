"""Exported models in ONNX Runtime."""

import logging

import onnx
import onnxruntime
import pytest
import torch
from accuracy_inputs import INPUTS, unclamped
from columns import awkward_table
from models import EveryOperator, ShapeFromData, rows
from specs import assert_agrees, for_each_operator
from torch import tensor
from torch.distributions import Normal, TransformedDistribution
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import torch_ops


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def exported(model, arguments, dynamic_shapes=None):
    program = torch.onnx.export(
        model.eval(),
        tuple(arguments),
        dynamo=True,
        dynamic_shapes=dynamic_shapes,
        custom_translation_table=torch_ops.onnx.translation_table(),
        verbose=False,
    )
    proto = program.model_proto
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} <= {""}
    session = onnxruntime.InferenceSession(proto.SerializeToString())

    def run(*tensors):
        feed = {i.name: t.numpy() for i, t in zip(session.get_inputs(), tensors, strict=True)}
        return [tensor(result.view(result.dtype.name)) for result in session.run(None, feed)]

    run.types = [node.op_type for node in proto.graph.node]
    return run


def test_a_model_with_a_dynamic_batch():
    model = EveryOperator()
    run = exported(model, [rows(4)], [{0: "batch"}])
    for x in (rows(1), rows(300)):
        assert_close(run(x), list(model(x)), rtol=1e-5, atol=1e-6)


def test_a_shape_that_depends_on_data():
    x = torch.randn(3, 1)
    run = exported(ShapeFromData(), [x, tensor([2, 1, 4]), tensor([3, 1])])
    assert_close(run(x, tensor([5, 3, 1]), tensor([1, 2]))[0], x.expand(5, 3, 2) * 2)


@for_each_operator(lambda spec: not spec.mutates)
def test_agrees_with_reference(spec):
    def fits_numpy_and_onnx(arguments):
        dtypes = [t.dtype for t in arguments if torch.is_tensor(t)]
        return not any(dtype.is_complex or dtype == torch.bfloat16 for dtype in dtypes)

    samples = list(filter(fits_numpy_and_onnx, spec.samples(60)))[: 2 if spec.varied < 3 else 10]
    tensors = [t.clone() for t in tree_leaves(samples) if torch.is_tensor(t)]

    def function(*given):
        given = iter(given)
        return [spec.op(*[next(given) if torch.is_tensor(a) else a for a in s]) for s in samples]

    results = exported(Function(function), tensors)(*tensors)
    assert_agrees(spec, results, [spec.reference(*sample) for sample in samples])


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
@pytest.mark.parametrize("name", INPUTS)
def test_transforms_on_hard_inputs(name, dtype, rtol):
    cases = INPUTS[name](dtype, 500)
    model = Function(unclamped(name))
    run = exported(model, cases["ordinary"])
    for case, arguments in cases.items():
        (result,), atol = run(*arguments), torch.finfo(dtype).tiny
        assert_close(result, model(*arguments), rtol=rtol, atol=atol, msg=f"{case}: {{}}".format)


def test_batch_box_cox_keeps_the_digits_of_its_numbers():
    def function(x, row):
        pairs = [(0.1, 0.3), (0.1, row), (row, 0.3)]
        return [torch_ops.batch_box_cox(x, *pair) for pair in pairs]

    arguments = torch.rand(4, 3, dtype=torch.float64) + 1, torch.rand(3, dtype=torch.float64)
    results = exported(Function(function), arguments)(*arguments)
    assert_close(results, function(*arguments), rtol=1e-13, atol=0)


def test_constant_lambdas_survive_the_exporters_optimizer():
    # It drops the addition of a constant near 0 and the product with one near 1.
    def function(x):
        pairs = [(0, 1e-9), (1e-8, 0), (1e-4, 1), (1.000001, 1e-9), (2.000002, 0)]
        return [torch_ops.box_cox(x, *pair, eps=None) for pair in pairs]

    x = tensor([1e-9, 0.7, 1.3, 1e9], dtype=torch.float64)
    assert_close(exported(Function(function), [x])(x), function(x), rtol=1e-13, atol=0)


@pytest.mark.parametrize("kind", [torch_ops.nn.BoxCox, torch_ops.nn.YeoJohnson])
def test_a_layer_of_one_feature_with_its_tails(kind):
    layer = kind(1).fit(torch.rand(99).reciprocal())
    model = Function(lambda x: (layer(x), layer.inverse(x)))
    model.layer = layer
    x = tensor([-3e38, -9, -1, 0, 0.9, 1.5, 4, 50, 1e4, 1e30, torch.nan])
    assert_close(exported(model, [x])(x), list(model(x)), rtol=1e-4, atol=1e-6, equal_nan=True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", [torch_ops.nn.BoxCox, torch_ops.nn.YeoJohnson])
def test_a_density_through_a_layer(kind):
    def log_prob(x):
        base = Normal(torch.zeros_like(x), 1.0, validate_args=False)
        inverse = model.layer.as_transform().inv
        return TransformedDistribution(base, inverse, validate_args=False).log_prob(x)

    model, x = Function(log_prob), rows(20) * 2 - 3
    model.layer = kind(5).fit(rows(99))
    assert_close(exported(model, [x])(x), [model(x)], rtol=1e-4, atol=1e-4)


def test_a_layer_that_was_cast_exports_quietly(caplog):
    x = rows(99)
    layer, logger = torch_ops.nn.YeoJohnson(5).fit(x).half(), logging.getLogger("torch.onnx")
    logger.addHandler(caplog.handler)
    try:
        assert_close(exported(layer, [x])(x), [layer(x)], rtol=2e-3, atol=1e-4)
    finally:
        logger.removeHandler(caplog.handler)
    assert "myops" not in caplog.text


@pytest.mark.parametrize("kind", [torch_ops.nn.BoxCox, torch_ops.nn.YeoJohnson])
@pytest.mark.parametrize(("clip", "nan"), [(False, None), (True, 0)])
def test_a_layer_on_awkward_columns_and_their_missing_values(kind, clip, nan):
    data = awkward_table(300)
    layer, x = kind(data.shape[1], clip=clip, nan=nan).fit(data), torch.cat([data, -9 * data])
    x[::7] = torch.nan
    run = exported(layer, [x], [{0: "batch"}])
    assert_close(run(x), [layer(x)], rtol=1e-5, atol=1e-5, equal_nan=True)
    # Whatever Max and Min make of a NaN, the last step replaces it.
    assert run.types[-1] == "Where" and run.types.count("IsNaN") == 1
    assert run.types.count("Log") == (1 if clip else 2)


def test_torchs_own_operators_are_left_alone():
    assert {operator.namespace for operator in torch_ops.onnx.translation_table()} == {"myops"}


def test_the_mean_of_a_prediction():
    model, loc = Function(lambda loc: model.layer.inverse_mean(loc, 0.5)), torch.randn(3, 5)
    model.layer = torch_ops.nn.BoxCox(5).fit(rows(99))
    assert_close(exported(model, [loc])(loc), [model(loc)], rtol=1e-3, atol=0)


def test_a_fit_is_refused_with_the_cause():
    with pytest.raises(Exception, match="fit_windows runs a search"):
        exported(Function(lambda x: torch_ops.fit_windows(x, 0).transform(x)), [rows(3)])


def test_numbers_and_lambdas_of_any_size():
    def function(x, y):
        return (
            torch_ops.select(x > 1, x, 1e300),
            torch_ops.lerp(x, x + 1, 1e-300) - x,
            torch_ops.box_cox(y[:1], y[1], y[2]),
        )

    arguments = tensor([0.0, 2.0], dtype=torch.float64), tensor([1, -1e10, 1.29e-6])
    results = exported(Function(function), arguments)(*arguments)
    assert_close(results, function(*arguments), rtol=1e-5, atol=0)


def test_the_inverse_is_within_1e_5_of_its_shift():
    arguments = tensor([[1.34757], [-0.714014], [98.1747]]).unbind()
    (result,) = exported(Function(torch_ops.inv_box_cox), arguments)(*arguments)
    assert_close(result, torch_ops.inv_box_cox(*arguments), rtol=0, atol=1e-5 * 98.1747)
