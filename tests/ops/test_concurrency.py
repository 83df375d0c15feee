from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from accuracy_inputs import box_cox_inputs, inv_box_cox_inputs
from helpers import assert_same_bits, run_python
from specs import assert_agrees, call, for_each_operator

import torch_ops

pytestmark = pytest.mark.kernel


def work(x):
    lambda1 = torch.linspace(-1, 1, x.shape[1], requires_grad=True)
    y = torch_ops.inv_box_cox(torch_ops.box_cox(x, lambda1), 0.1)
    y = torch_ops.select(x > 0.5, torch_ops.lerp(x, y, 0.25), torch_ops.broadcast_to(x[0], x.shape))
    return torch.cat([y.detach(), torch.autograd.grad(y, lambda1, x)[0][None]])


def test_python_threads_while_the_pool_changes_size():
    batches = [torch.rand(3000 + i, 37) for i in range(4)]
    expected = [work(x) for x in batches]

    def repeat(index):
        for threads in (2, 1, 3, 2) * 3:
            torch.set_num_threads(threads)
            assert_same_bits(work(batches[index]), expected[index])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(repeat, range(4)))


def test_forked_workers_after_the_parent_has_used_its_threads():
    code = """
        import torch, torch_ops
        from torch.utils.data import DataLoader

        def transform(batch):
            return torch_ops.lerp(torch_ops.box_cox(batch[0], 0.3), batch[0], 0.25)

        torch.set_num_threads(2)
        data = torch.rand(4, 200_000)
        expected = [transform([x]) for x in data]
        loader = DataLoader(
            data, collate_fn=transform, num_workers=2, multiprocessing_context="fork", timeout=60
        )
        print([torch.equal(*pair) for pair in zip(loader, expected)])
    """
    assert run_python(code).strip() == str([True] * 4)


@pytest.fixture
def flush_denormals():
    torch.set_num_threads(1)  # the setting belongs to one thread
    yield lambda: torch.set_flush_denormal(True)
    torch.set_flush_denormal(False)


@for_each_operator()
def test_flushing_denormals(spec, flush_denormals):
    samples = spec.samples(20)
    expected = [spec.reference(*arguments) for arguments in samples]
    assert flush_denormals()
    for arguments, wanted in zip(samples, expected, strict=True):
        assert_agrees(spec, call(spec, arguments), wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_flushing_denormals_on_hard_inputs(dtype, flush_denormals):
    info = torch.finfo(dtype)
    cases = [(torch_ops.box_cox, *case) for case in box_cox_inputs(dtype, 3000).items()]
    cases += [(torch_ops.inv_box_cox, *case) for case in inv_box_cox_inputs(dtype, 3000).items()]
    prepared = []
    for function, name, arguments in cases:
        expected = function(*arguments, eps=None)
        normal = torch.stack([(t == 0) | (t.abs() >= info.tiny) for t in (*arguments, expected)])
        prepared.append((function, name, arguments, expected, normal.all(0)))
    assert flush_denormals()
    for function, name, arguments, expected, normal in prepared:
        result = function(*arguments, eps=None)
        torch.testing.assert_close(
            result[normal],
            expected[normal],
            rtol=4 * info.eps,
            atol=info.tiny,
            msg=f"{name}: {{}}".format,
        )
