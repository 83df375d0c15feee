"""Numbers, lists of sizes and NumPy arrays as arguments."""

import copy
import inspect
import itertools
import pickle
import sys

import numpy as np
import pytest
import scipy.special
import torch
from helpers import assert_same_bits, run_python
from specs import for_each_operator, myops
from torch import tensor
from torch.testing import assert_close

import torch_ops

not_private = for_each_operator(lambda spec: "::_" not in spec.op.name() and not spec.mutates)


@not_private
def test_the_packet_and_the_function_mean_the_same(spec):
    packet = spec.op.overloadpacket
    for arguments in spec.samples(10):
        expected = spec.op(*arguments)
        for function in (packet, getattr(torch_ops, packet.__name__)):
            result = function(*arguments)
            if spec.op is myops.broadcast_args.List:  # Only its own name gives a tensor.
                assert list(result) == expected.tolist()
            else:
                assert_same_bits(result, expected)


def test_a_mode_and_a_subclass_are_given_the_packet():
    seen = []

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    class Subclass(torch.Tensor):
        pass

    x = torch.ones(2)
    assert isinstance(myops.lerp, torch._ops.OpOverloadPacket)
    assert_close(myops.lerp(x, x * 5, 0.25), x * 2)
    with Mode():
        myops.lerp(x, x, 0.25)
    assert seen == [myops.lerp]
    assert type(myops.box_cox(x.as_subclass(Subclass), 0.5)) is Subclass


@for_each_operator(lambda spec: "::_" not in spec.op.name())
def test_an_ordinary_call_runs_no_python(spec):
    frames = []
    for arguments in spec.samples(5):
        names = [formal.name for formal in spec.op._schema.arguments]
        packet, keywords = spec.op.overloadpacket, dict(zip(names, arguments, strict=False))
        sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
        try:
            packet(*arguments)
            packet(**keywords)
        finally:
            sys.setprofile(None)
    assert frames == []


@not_private
def test_a_packet_has_its_functions_docstring_and_pickles_by_name(spec):
    packet = spec.op.overloadpacket
    assert packet.__doc__ == getattr(torch_ops, packet.__name__).__doc__
    assert pickle.loads(pickle.dumps(packet)) is copy.copy(packet) is packet
    assert list(inspect.signature(packet).parameters) == ["args", "kwargs"]


def test_a_pickled_packet_imports_the_package():
    stored = pickle.dumps(myops.box_cox)
    code = f"import pickle, torch; print(pickle.loads({stored})(torch.ones(()), 2))"
    assert run_python(code) == "tensor(0.)\n"


def test_odd_arguments_get_torchs_own_result_or_error():
    def outcome(function, args, kwargs):
        try:
            return function(*args, **kwargs).tolist()
        except (RuntimeError, TypeError, OverflowError) as error:
            return str(error)

    x = tensor([1.0, 4.0])
    values = [
        x,
        None,
        True,
        2,
        2**70,
        0.5,
        np.float64(0.5),
        np.int64(2),
        1j,
        "a",
        [2, 2],
        (True, 2),
    ]
    calls = [((x, a), {}) for a in values] + [((x, x, a), {}) for a in values]
    calls += [
        ((x, 1), {name: a}) for name in ("eps", "lambda1", "lambda2", "other") for a in values
    ]
    calls += [((), {}), ((x,), {}), ((x, 1, 1, 1), {})]
    for packet, (args, kwargs) in itertools.product(
        (myops.box_cox, myops.lerp, myops.broadcast_to), calls
    ):
        assert outcome(packet, args, kwargs) == outcome(packet.op, args, kwargs)


def test_arguments_that_no_overload_takes():
    x = torch.ones(2)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="failed to match any schema"):
            myops.lerp(x, x, "half")
        with pytest.raises(RuntimeError, match="lambda1 must have a real dtype"):
            myops.box_cox(x, 1j)
    assert myops.broadcast_to(x, [2, 2]).shape == (2, 2)
    with pytest.raises(RuntimeError, match="argument 'shape'"):
        myops.broadcast_to(x, [2, "two"])


@not_private
def test_no_tensor_is_offered_to_a_number_or_a_list(spec, monkeypatch):
    # Torch would read the tensor's value, or print it into the message of a failed overload.
    samples, uses = spec.samples(10), []
    for method in ("__repr__", "__float__", "__int__", "__index__", "__iter__", "item"):
        monkeypatch.setattr(torch.Tensor, method, lambda *_, name=method: uses.append(name))
    for arguments in samples:
        spec.op.overloadpacket(*arguments)
    assert uses == []


def test_a_0_dim_tensor_beside_a_number_keeps_its_gradient():
    x, mask, one = tensor([3.0, 8.0]), tensor([True, False]), tensor(1.0, requires_grad=True)
    cases = [
        (myops.box_cox(x, 0.5, one), 1 / 2 + 1 / 3),
        (myops.box_cox(x, one, 1), 4 * np.log(4) - 3 + 9 * np.log(9) - 8),
        (myops.select(mask, one, 0.0), 1),
        (myops.select(mask, 0.0, one), 1),
    ]
    for result, expected in cases:
        assert torch.autograd.grad(result.sum(), one)[0].item() == pytest.approx(expected)


def test_keywords_reach_the_operator():
    x = tensor([-2.0, 3.0])
    assert myops.box_cox(x, 0.5, eps=None)[0].isnan()
    assert_close(myops.box_cox(x, lambda1=1, lambda2=1, eps=2), tensor([1.0, 3.0]))
    assert_close(myops.box_cox(x, 1, None, eps=0), tensor([-1.0, 2.0]))


def test_vmap_over_a_mask_between_two_numbers():
    mask = torch.rand(4, 3) < 0.5
    result = torch.vmap(lambda row: myops.select(row, 1.0, 0.0), 1)(mask)
    assert_close(result, mask.T.float())


def test_lists_that_do_not_broadcast():
    with pytest.raises(RuntimeError, match=r"shape1 \[2\] and shape2 \[3\] do not broadcast"):
        myops.broadcast_args([2], [3])


class WithNumbers(torch.nn.Module):
    def forward(self, x, number=0.1):
        mask = x > 0.5
        return (
            myops.box_cox(x, number),
            myops.box_cox(x, number, 1),
            myops.inv_box_cox(x, x[0], number),
            myops.yeo_johnson(x, number),
            myops.inv_yeo_johnson(x, number),
            myops.select(mask, x, number),
            myops.select(mask, number, x),
            myops.select(mask, number, 0.0),
            myops.select(mask, x, x.shape[0]),
            myops.broadcast_args.List(x.shape, [5, 1, 1]),
            myops.broadcast_to(x, myops.broadcast_args(x.shape, [2, 1, 1])),
        )


def assert_right(results, x, number=0.1):
    mask, array = x > 0.5, x.numpy()
    expected = (
        scipy.special.boxcox(array, number),
        scipy.special.boxcox1p(array, number),
        scipy.special.inv_boxcox(array, array[0]) - number,
        scipy.special.boxcox1p(array, number),
        scipy.special.inv_boxcox1p(array, number),
        torch.where(mask, x, number),
        torch.where(mask, number, x),
        torch.where(mask, number, 0.0),
        torch.where(mask, x, len(x)),
        [5, *x.shape],
        x.expand(2, -1, -1),
    )
    assert_close(list(results), list(map(torch.as_tensor, expected)), rtol=1e-13, atol=0)


@pytest.mark.parametrize("namespace", [myops, torch_ops], ids=["packets", "functions"])
def test_sizes_are_no_data_to_the_compiler(namespace, compiler):
    def model(x, prior):
        return namespace.broadcast_to(prior, namespace.broadcast_args(x.shape, prior.shape)) + x

    compiled, prior = torch.compile(model, dynamic=True, backend="aot_eager"), torch.rand(1, 3)
    for rows in (4, 5, 9):
        x = torch.rand(rows, 1)
        assert_close(compiled(x, prior), x + prior)
    assert compiler["stats"]["unique_graphs"] == 1 and not compiler["graph_break"]


def table(rows):
    return torch.rand(rows, 3, dtype=torch.float64) + 0.01


def test_changing_numbers_and_sizes_cost_two_compiles(compiler):
    compiled = torch.compile(WithNumbers(), fullgraph=True)
    for rows, number in ((4, 0.1), (5, 0.3), (6, 0.7), (7, 0.0), (9, 1.0)):
        x = table(rows)
        assert_right(compiled(x, number), x, number)
    assert compiler["stats"]["unique_graphs"] <= 2


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_batch(strict, tmp_path):
    batch, x = [{0: torch.export.Dim("batch")}], table(7)
    program = torch.export.export(WithNumbers(), (table(4),), dynamic_shapes=batch, strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    assert_right(torch.export.load(tmp_path / "model.pt2").module()(x), x)
    lowered = program.run_decompositions(torch_ops.decomposition_table())
    assert not [node for node in lowered.graph.nodes if "myops" in str(node.target)]
    assert_right(lowered.module()(x), x)


def test_onnx_keeps_every_digit_of_a_number():
    program = torch.onnx.export(
        WithNumbers().eval(),
        (table(4),),
        dynamo=True,
        dynamic_shapes=[{0: "batch"}],
        custom_translation_table=torch_ops.onnx.translation_table(),
        verbose=False,
    )
    x = table(7)
    assert_right(program(x), x)


@pytest.mark.filterwarnings("error:.*NumPy")
@pytest.mark.parametrize("route", ["eager", "compiled", "exported"])
def test_arrays_of_lambdas_and_shifts(route, compiler):
    lambdas, shifts = np.array([2, 0.5, 0]), np.array([1, 2, 3])
    if route != "compiled":  # Dynamo itself refuses such arrays.
        lambdas = lambdas[::-1]
        shifts.flags.writeable = False

    class Model(torch.nn.Module):
        def forward(self, x):
            return (
                torch_ops.box_cox(x, lambdas, shifts),
                torch_ops.batch_box_cox(x, lambdas, shifts),
                torch_ops.inv_box_cox(x, lambdas, shifts),
                torch_ops.yeo_johnson(x, lambdas),
                torch_ops.inv_yeo_johnson(x, lambdas),
            )

    model, x = Model(), table(4)
    if route == "compiled":
        model = torch.compile(model, fullgraph=True, backend="aot_eager")
    elif route == "exported":
        model = torch.export.export(model, (x,)).module()
    expected = (
        *[scipy.special.boxcox(x.numpy() + shifts, lambdas)] * 2,
        scipy.special.inv_boxcox(x.numpy(), lambdas) - shifts,
        scipy.special.boxcox1p(x.numpy(), lambdas),
        scipy.special.inv_boxcox1p(x.numpy(), lambdas),
    )
    assert_close(list(model(x)), list(map(tensor, expected)))


def test_an_array_follows_the_data_to_its_device():
    assert torch_ops.box_cox(torch.ones(2, 3, device="meta"), np.zeros(3)).is_meta


@for_each_operator(lambda spec: spec.op.name().count(".") == 0 and "::_" not in spec.op.name())
def test_an_array_in_place_of_a_tensor_gets_one_line(spec):
    first, *rest = spec.samples(1, smooth=True)[0]
    name = spec.op.overloadpacket.__name__
    if name not in ("broadcast_args", "foreach_lerp_"):  # They take sequences.
        with pytest.raises(
            TypeError, match=rf"^{name}: \w+ must be a tensor, got numpy.ndarray.*$"
        ):
            getattr(torch_ops, name)(first.resolve_conj().numpy(), *rest)


def test_a_jagged_tensor_is_refused_by_name():
    x = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(4, 3)], layout=torch.jagged)
    layer = torch_ops.nn.BoxCox(3).fit(x.values())
    calls = (myops.box_cox, x, 0.5), (myops.lerp, x, x, 0.5), (myops.select, x > 0, x, 0)
    for function, *arguments in (*calls, (torch_ops.fit_windows, x, -1), (layer, x)):
        with pytest.raises(RuntimeError, match=r"jagged tensors are not supported. Pass x\.values"):
            function(*arguments)
