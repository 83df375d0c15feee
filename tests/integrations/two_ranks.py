"""What each of two gloo ranks checks. test_distributed.py starts them."""

import copy
import math
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import torch_ops
import torch_ops.distributed


def fit(rank):
    x, group = torch.randn(301, 3).exp(), dist.group.WORLD
    x[:100, 1] = math.nan  # all NaN on one rank only
    for cut in (100, 0):
        own = x[cut:] if rank else x[:cut]
        assert_close(torch_ops.fit_box_cox(own, process_group=group), torch_ops.fit_box_cox(x))
        layer = torch_ops.nn.BoxCox(3).fit([own - 1] if len(own) else [], process_group=group)
        assert_close(layer.state_dict(), torch_ops.nn.BoxCox(3).fit(x - 1).state_dict())
        signed = torch_ops.nn.YeoJohnson(3).fit(own - 1, process_group=group)
        assert_close(signed.state_dict(), torch_ops.nn.YeoJohnson(3).fit(x - 1).state_dict())
    for bad in (-x, x * math.inf, x[:, :2], iter([x]), ["text"]):
        with pytest.raises(ValueError):
            torch_ops.fit_box_cox(bad if rank else x, process_group=group)


def data_parallel(rank):
    x = torch.randn(64, 3).exp()
    alone = torch.nn.Sequential(torch_ops.nn.BoxCox(3).fit(x), torch.nn.Linear(3, 1))
    shared = DistributedDataParallel(copy.deepcopy(alone))
    for model, batch in ((alone, x), (shared, x.chunk(2)[rank])):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
    assert_close(shared.module.state_dict(), alone.state_dict())


def every_operator(x, end, row, mask):
    y = torch_ops.box_cox(x, row, 1.0) + torch_ops.batch_box_cox(x, row, row)
    y = torch_ops.lerp(torch_ops.lerp(y, end, row), torch_ops.inv_box_cox(end, row, row), 0.25)
    y = torch_ops.inv_yeo_johnson(torch_ops.yeo_johnson(y - 1, row), 0.9)
    y = torch_ops.lerp_(torch_ops.select(mask, y, end), x, 0.5)
    if len(x) > 1:  # DTensor cannot sum a gradient past a sharded dimension of size 1
        y = torch_ops.broadcast_to(y, [2, -1, x.shape[1]])[1]
    return torch_ops.select(mask, y, 0.0)


def sharded(rank):
    mesh = init_device_mesh("cpu", (2,))
    by_rows = Shard(0), Shard(0), Replicate(), Shard(0)
    by_columns = Shard(1), Shard(1), Shard(0), Replicate()
    for count, placements in ((7, by_rows), (7, by_columns), (1, by_rows)):
        whole = [torch.rand(shape, requires_grad=True) for shape in ((count, 5), (count, 5), (5,))]
        whole.append(torch.arange(count) % 3 == 0)
        parts = [distribute_tensor(t, mesh, [p]) for t, p in zip(whole, placements, strict=True)]
        with CommDebugMode() as traffic:
            result = every_operator(*parts)
            grads = torch.autograd.grad(result, parts[:3], result.detach())
        assert count == 1 or traffic.get_total_counts() == 0, traffic.get_comm_counts()
        assert count == 1 or result.placements == grads[0].placements == placements[:1]
        expected = every_operator(*whole)
        assert_close(result.full_tensor(), expected)
        expected_grads = torch.autograd.grad(expected, whole[:3], expected.detach())
        assert_close([grad.full_tensor() for grad in grads], expected_grads)


def sharded_moving_average(rank):
    mesh = init_device_mesh("cpu", (2,))
    state, weights = [torch.rand(7, 5), torch.rand(3)], [torch.rand(7, 5), torch.rand(3)]
    parts = [
        [distribute_tensor(t.clone(), mesh, [Shard(0)]) for t in ts] for ts in (state, weights)
    ]
    with CommDebugMode() as traffic:
        torch_ops.foreach_lerp_(*parts, 0.25)
    assert traffic.get_total_counts() == 0
    assert_close([t.full_tensor() for t in parts[0]], torch._foreach_lerp(state, weights, 0.25))


if __name__ == "__main__":
    rank, store = int(sys.argv[1]), sys.argv[2]
    dist.init_process_group(
        "gloo", f"file://{store}", timedelta(seconds=60), world_size=2, rank=rank
    )
    for check in (fit, data_parallel, sharded, sharded_moving_average):
        torch.manual_seed(0)
        check(rank)
    dist.barrier()
    dist.destroy_process_group()
