"""Other processors, from an x86-64 host. It needs Debian's qemu-user and g++-aarch64-linux-gnu."""

import math
import runpy
import struct
from concurrent.futures import ThreadPoolExecutor

import exact
import pytest
import torch
from accuracy_inputs import INPUTS
from helpers import ROOT, run, run_python
from specs import assert_agrees, for_each_operator, myops
from torch.testing import assert_close
from torch.utils.cpp_extension import include_paths

# In the order of c10::ScalarType.
NAMES = "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool"
CODES = {getattr(torch, name): code for code, name in enumerate(NAMES.split())}
CODES |= {torch.bfloat16: 15, torch.uint16: 27, torch.uint32: 28, torch.uint64: 29}
READ, WRITE, SUM, INDEX = range(4)
UNCLAMPED = struct.pack("d", -math.inf)


@pytest.mark.parametrize(("cpu", "expected"), [("Nehalem", "DEFAULT"), ("Haswell", "AVX2")])
def test_an_older_x86(cpu, expected):
    code = """
        import torch, torch_ops
        from specs import SPECS, assert_agrees, call

        for spec in SPECS:
            for arguments in spec.samples(15):
                expected = spec.reference(*arguments)
                assert_agrees(spec, call(spec, arguments), expected)
        k = torch.zeros((), requires_grad=True)
        torch_ops.box_cox(torch.tensor(5.0), k).backward()
        print(torch_ops.cpu_capability(), round(k.grad.item(), 5))
    """
    launcher = ["qemu-x86_64", "-cpu", cpu]
    printed = run_python(code, cwd=ROOT / "tests" / "support", launcher=launcher, timeout=3000)
    assert printed.split() == [expected, "1.29515"]


@pytest.fixture(scope="module")
def neon(tmp_path_factory):
    """A function that runs a cross-compiled kernel and fills the outputs."""
    folder = tmp_path_factory.mktemp("neon")
    flags = runpy.run_path(str(ROOT / "tools" / "compiler_flags.py"))
    compiler = ["aarch64-linux-gnu-g++", "-fPIC", "-Werror", f"-I{ROOT / 'csrc'}"]
    compiler += flags["COMMON"] + flags["KERNELS"] + flags["GCC_KERNELS"]
    compiler += [f"-isystem{path}" for path in include_paths()]
    sources = [p for name in flags["KERNEL_FOLDERS"] for p in (ROOT / "csrc" / name).glob("*.cpp")]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda source: run([*compiler, "-c", source], cwd=folder), sources))
    run([*compiler, "-shared", *folder.glob("*.o"), "-o", folder / "kernels.so"])
    run([*compiler, ROOT / "tests" / "slow" / "run_kernel.cpp", "-o", folder / "run_kernel"])

    def call(name, inputs, outputs, compute, parameters=UNCLAMPED, index_at=None):
        tensors = [torch.atleast_1d(t.resolve_conj()) for t in (*inputs, *outputs)]
        shape = torch.broadcast_shapes(*(t.shape for t in tensors))
        numbers, places = [CODES[compute], len(shape), len(tensors), *shape[::-1]], []
        image = parameters.ljust(128)
        for index, t in enumerate(tensors):
            role = READ if index < len(inputs) else WRITE if t.shape == shape else SUM
            offset = len(image) + t.storage_offset() * t.itemsize
            if index == index_at:
                role = INDEX
            numbers += [offset, CODES[t.dtype], t.itemsize, role]
            numbers += [stride * t.itemsize for stride in t.expand(shape).stride()[::-1]]
            places.append((len(image), torch.empty(0, dtype=torch.uint8).set_(t.untyped_storage())))
            image += places[-1][1].numpy().tobytes()
            image += bytes(-len(image) % 64)
        (folder / "image").write_bytes(image)
        command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "run_kernel", "./kernels.so"]
        run([*command, name, "image", *map(str, numbers)], cwd=folder)
        image = torch.frombuffer(bytearray((folder / "image").read_bytes()), dtype=torch.uint8)
        for start, storage in places[len(inputs) :]:
            storage.copy_(image[start : start + len(storage)])
        return outputs

    return call


KERNELS = ["lerp", "select", "broadcast_to", *INPUTS]


@for_each_operator(lambda spec: spec.op in [getattr(myops, name).default for name in KERNELS])
def test_neon_agrees_with_reference(spec, neon):
    name = spec.op.overloadpacket.__name__
    for arguments in spec.samples(100):
        expected = spec.reference(*arguments)
        inputs = [a for a in arguments if torch.is_tensor(a)]
        parameters = struct.pack("d", 1e-6)
        compute = torch.promote_types(expected.dtype, torch.float32)
        if spec.copies:
            compute = expected.dtype
        elif inputs[0].dtype in (torch.int32, torch.int64):
            compute = torch.float64
        if name == "select":
            mask = inputs[0][(..., *[None] * (expected.ndim - inputs[0].ndim))]
            inputs = [mask, *(branch.to(compute) for branch in inputs[1:])]
        elif name.endswith("box_cox"):
            inputs = [*inputs, torch.zeros(())][:3]
        if expected.numel():
            result = torch.empty(expected.shape, dtype=expected.dtype)
            assert_agrees(spec, neon(name, inputs, [result], compute, parameters), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", INPUTS)
def test_neon_is_within_4_ulp(name, dtype, neon):
    for case, arguments in INPUTS[name](dtype, 2000).items():
        arguments = [*arguments, torch.ones(())] if name == "inv_box_cox" else arguments
        (result,) = neon(name, arguments, [torch.empty_like(arguments[0])], dtype)
        error, at = exact.worst_ulp(result, getattr(exact, name), *arguments)
        assert error <= 4, (case, at)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_neon_rounds_without_bias(dtype, neon):
    ones, unit = torch.ones(100_000, dtype=dtype), torch.finfo(dtype).eps
    inputs = [ones, ones + unit, torch.tensor(0.25), ones]
    key = struct.pack("II", 1, 2)
    (result,) = neon("stochastic_lerp", inputs, [ones.clone()], torch.float32, key, index_at=3)
    assert set(result.tolist()) == {1, 1 + unit}
    assert (result > 1).float().mean() == pytest.approx(0.25, abs=0.006)


def test_neon_lerp_backward(neon):
    grad, a, b, w = inputs = torch.rand(4, 301, 7).unbind()
    outputs = [torch.empty_like(a), torch.empty_like(a), torch.zeros(7, dtype=torch.float64)]
    neon("lerp_backward", inputs, outputs, torch.float32, struct.pack("d", 0))
    assert_close(outputs, [grad * (1 - w), grad * w, (grad * (b - a)).double().sum(0)])


@pytest.mark.parametrize("name", ["box_cox", "inv_box_cox"])
def test_neon_gradients(name, neon):
    x, k, zero, one = (
        torch.rand(301, 7) + 0.1,
        torch.linspace(-0.6, 0.6, 7),
        *torch.tensor([0.0, 1.0]),
    )
    outputs = [torch.empty_like(x), *(torch.zeros(7, dtype=torch.float64) for _ in range(2))]
    by_x, by_lambda, _ = neon(f"{name}_backward", [x, k, zero, one], outputs, torch.float32)
    partials = exact.evaluate(getattr(exact, f"{name}_partials"), x, k)
    expected = torch.tensor([[float(p) for p in pair] for pair in partials]).view(301, 7, 2)
    assert_close([by_x, by_lambda.float()], [expected[..., 0], expected[..., 1].sum(0)])


def test_neon_moments(neon):
    rows, probes = torch.rand(301, 7) + 1, torch.rand(5, 7, dtype=torch.float64)
    probes[4] = 0
    sums = [torch.zeros(7, dtype=torch.float64) for _ in range(8)]
    neon("moments", [rows, *probes], sums, torch.float64)
    assert_close(torch.stack(sums), myops._fit_sums(rows, probes))


@for_each_operator(lambda spec: spec.op is myops._fitted_curve.default)
def test_neon_layer(spec, neon):
    for arguments in spec.samples(60):
        x, *state, kind, _, tails, cuts_at_zero, _, _, _, direction, nan, _ = arguments
        is_double, features = x.dtype == torch.float64, torch.arange(x.shape[1], dtype=torch.int32)
        missing = math.nan if nan is None else nan
        options = kind, direction, is_double, not is_double, tails, cuts_at_zero
        options += missing, torch.finfo(x.dtype).max
        # This is a LayerParameters. run_kernel makes the table, and points the first member at it.
        parameters = struct.pack("Pqqii??i?dd", 0, 0, len(features), *options)
        inputs = [x, features, torch.stack(state)[0]]  # The runner finds the other rows behind it.
        result = neon("layer", inputs, [torch.empty(x.shape, dtype=x.dtype)], x.dtype, parameters)
        assert_agrees(spec, result, spec.reference(*arguments))
