import ctypes
import gc

import pytest
import torch

import torch_ops


class Mallinfo2(ctypes.Structure):
    _fields_ = [(f"field{i}", ctypes.c_size_t) for i in range(10)]


def allocated_bytes():
    """By glibc's count: in use in the heap, and in blocks that are mapped on their own."""
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Mallinfo2
    info = mallinfo2()
    return info.field7 + info.field4


def test_100_000_forward_and_backward_calls_leak_nothing():
    x, k = torch.rand(4, 3, requires_grad=True), torch.rand(3, requires_grad=True)
    state, shape = torch.zeros(4, 3), torch.tensor([4, 1])
    layer, short = torch_ops.nn.YeoJohnson(3).fit(torch.randn(99, 3)), state.bfloat16()

    def step():
        y = torch_ops.inv_box_cox(torch_ops.batch_box_cox(x, k, k), k)
        row = torch_ops.broadcast_to(k, torch_ops.broadcast_args(shape, torch.tensor([3])))
        y = torch_ops.lerp_(torch_ops.select(x > 0.5, torch_ops.lerp(y, row, k), 0.0), x, 0.5)
        y = layer.inverse(torch_ops.yeo_johnson(layer(y), k))
        torch.autograd.grad(y.sum(), [x, k, layer.lambda1])
        torch_ops.foreach_lerp_([short, short], [state, state], 0.1, stochastic=True)
        torch_ops.foreach_lerp_([state], [y.detach()], 0.1)
        torch_ops.box_cox(x, k)  # a graph that is dropped without a backward
        with pytest.raises(RuntimeError):
            torch_ops.box_cox(k, x)

    for _ in range(1000):
        step()
    before, references = allocated_bytes(), (x._use_count(), k._use_count())
    for _ in range(100_000):
        step()
    assert allocated_bytes() - before < 100_000  # the smallest leak would be 32 bytes a step
    assert (x._use_count(), k._use_count()) == references
