"""What each of two gloo ranks checks. test_distributed.py starts them."""

import copy
import math
import os
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import torch_ops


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


def two_forwards_before_one_backward(rank):
    x = torch.randn(64, 3).exp()
    alone = torch.nn.Sequential(torch_ops.nn.YeoJohnson(3).fit(x), torch.nn.Linear(3, 1))
    shared = DistributedDataParallel(copy.deepcopy(alone))
    for model in (alone, shared):
        (model(x) * model(x + 1)).mean().backward()
    assert_close(shared.module[0].lambda1.grad, alone[0].lambda1.grad)


def fully_sharded(rank):
    x, mesh = torch.randn(64, 3).exp(), init_device_mesh("cpu", (2,))
    alone = torch.nn.Sequential(torch_ops.nn.YeoJohnson(3).fit(x), torch.nn.Linear(3, 1))
    shared = fully_shard(copy.deepcopy(alone), mesh=mesh)
    with pytest.raises(RuntimeError, match="fit it before calling fully_shard"):
        shared[0].fit(x)
    assert_close(shared[0].inverse(x), alone[0].inverse(x))
    for model, batch in ((alone, x), (shared, x.chunk(2)[rank])):
        model(batch).square().mean().backward()
    assert_close(shared[0].lambda1.grad.full_tensor(), alone[0].lambda1.grad)
    assert_close(shared[0].inverse(x), alone[0].inverse(x))


def a_state_dict_on_one_rank(rank):
    x, mesh = torch.randn(64, 3).exp(), init_device_mesh("cpu", (2,))
    alone = torch_ops.nn.YeoJohnson(3).fit(x)
    shared = fully_shard(copy.deepcopy(alone), mesh=mesh)
    if rank == 0:
        shared.state_dict()
    with CommDebugMode() as traffic:
        assert_close(shared.inverse(x), alone.inverse(x))
    assert traffic.get_total_counts() == 1  # It gathers lambda1.


def an_old_state_into_a_sharded_model(rank):
    folder, mesh = Path(__file__).parents[1] / "stored", init_device_mesh("cpu", (2,))
    for version, broadcasts in (("v2", False), ("v3", False), ("v3", True)):
        old = torch.load(folder / version / "states.pt")["signed"]
        outputs = torch.load(folder / version / "outputs.pt")
        layer = fully_shard(torch_ops.nn.YeoJohnson(5, device="meta"), mesh=mesh)
        options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=broadcasts)
        set_model_state_dict(layer, {} if broadcasts and rank else old, options=options)
        assert_close(layer(outputs["x"]), outputs["signed"][0], rtol=1e-5, atol=1e-6)


def windows_on_shards(rank):
    x, mesh = torch.randn(7, 12).exp(), init_device_mesh("cpu", (2,))
    expected = torch_ops.fit_windows(x, 1).transform(x * 2)
    for placement in (Shard(0), Shard(1), Replicate()):
        part = distribute_tensor(x, mesh, [placement])
        with CommDebugMode() as traffic:
            y = torch_ops.fit_windows(part, 1).transform(part * 2)
        assert placement == Shard(1) or traffic.get_total_counts() == 0
        assert_close(y.full_tensor(), expected)


def plain_layer_on_shards(rank):
    x, mesh = torch.randn(7, 4).exp(), init_device_mesh("cpu", (2,))
    layer = torch_ops.nn.BoxCox(4).fit(x)
    expected = layer(x), *torch.autograd.grad(layer(x).exp().sum(), layer.lambda1)
    for placement in (Shard(0), Shard(1), Replicate()):
        y = layer(distribute_tensor(x, mesh, [placement])).full_tensor()
        assert_close((y, *torch.autograd.grad(y.exp().sum(), layer.lambda1)), expected)


def every_operator(x, end, row, mask):
    y = torch_ops.box_cox(x, row, 1.0) + torch_ops.batch_box_cox(x, row, row)
    y = torch_ops.lerp(torch_ops.lerp(y, end, row), torch_ops.inv_box_cox(end, row, row), 0.25)
    y = torch_ops.inv_yeo_johnson(torch_ops.yeo_johnson(y - 1, row), 0.9)
    y = torch_ops.lerp_(torch_ops.select(mask, y, end), x, 0.5)
    if len(x) > 1:  # DTensor cannot sum a gradient past a sharded dimension of size 1
        y = torch_ops.broadcast_to(y, [2, -1, x.shape[1]])[1]
    return torch_ops.where(row > 0.5, torch_ops.select(mask, y, 0.0), y)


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


def mismatched_moving_average(rank):
    mesh, reverse = DeviceMesh("cpu", [0, 1]), DeviceMesh("cpu", [1, 0])
    a, b = torch.rand(2, 6, 4)
    state = distribute_tensor(a.clone(), mesh, [Shard(0)])
    with pytest.raises(RuntimeError, match="one mesh"):
        torch_ops.foreach_lerp_([state], [distribute_tensor(b, reverse, [Shard(0)])], 0.5)
    greatest = DTensor.from_local(a + rank, mesh, [Partial("max")])
    with pytest.raises(RuntimeError, match="cannot update"):
        torch_ops.foreach_lerp_([greatest], [greatest * 1], 0.5)
    torch_ops.foreach_lerp_([state], [greatest], torch.tensor(0.25))
    torch_ops.foreach_lerp_([state], [distribute_tensor(b, mesh, [Shard(1)])], [0.5])
    assert_close(state.full_tensor(), (a + 0.25).lerp(b, 0.5))


def stochastic_rounding(rank):
    mesh, ones = init_device_mesh("cpu", (2,)), torch.ones(2, 500, dtype=torch.bfloat16)
    for placement in (Replicate(), Shard(0)):
        state, end = (distribute_tensor(t, mesh, [placement]) for t in (ones * 1, ones * 2))
        torch.manual_seed(rank if placement.is_replicate() else 0)
        torch_ops.lerp_(state, end, 2**-8, stochastic=True)
        parts = [torch.empty_like(state.to_local()) for _ in range(2)]
        dist.all_gather(parts, state.to_local())
        assert torch.equal(*parts) == placement.is_replicate()


def default_moving_average(rank):
    """One model may mix meshes, placements and plain tensors."""
    mesh, other_mesh = (init_device_mesh("cpu", (2,), mesh_dim_names=(name,)) for name in "ab")
    layouts = [(mesh, Shard(0)), (mesh, Replicate()), (other_mesh, Shard(1))]

    def filled(value):
        whole = torch.full([64, 64], value, dtype=torch.bfloat16)
        return [*(distribute_tensor(whole.clone(), m, [p]) for m, p in layouts), whole]

    def average(global_seed):
        state, end, update = filled(1), filled(2), torch_ops.swa_utils.get_ema_multi_avg_fn()
        before = torch.manual_seed(global_seed).get_state()
        for count in torch.arange(100):
            update(state, end, count)
        assert torch.equal(torch.get_rng_state(), before)
        return [t.to_local() if isinstance(t, DTensor) else t for t in state]

    shards = average(rank)
    assert_close(average(rank + 5), shards, rtol=0, atol=0)
    for shard, is_copied in zip(shards, (False, True, False, True), strict=True):
        assert shard.float().mean().item() == pytest.approx(2 - 0.999**100, abs=0.003)
        parts = [torch.empty_like(shard) for _ in range(2)]
        dist.all_gather(parts, shard)
        assert torch.equal(*parts) == is_copied


def numbers_and_second_derivatives(rank):
    def outcome(x):
        y = torch_ops.batch_box_cox(x, 0.5, 1.0) + torch_ops.box_cox(x, 0.3, 1.0)
        y = torch_ops.inv_box_cox(y, 0.5) + torch_ops.yeo_johnson(x, 0.2)
        y = torch_ops.lerp(y, torch_ops.inv_yeo_johnson(x, 0.7), 0.25)
        (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return y, first, *torch.autograd.grad(first.sum(), x)

    x = torch.rand(6, 4, requires_grad=True)
    results = outcome(distribute_tensor(x, init_device_mesh("cpu", (2,)), [Shard(0)]))
    assert_close([t.full_tensor() for t in results], outcome(x))


CHECKS = [fit, data_parallel, sharded, sharded_moving_average, mismatched_moving_average]
CHECKS += [two_forwards_before_one_backward, fully_sharded, plain_layer_on_shards]
CHECKS += [a_state_dict_on_one_rank, an_old_state_into_a_sharded_model, windows_on_shards]
CHECKS += [stochastic_rounding, default_moving_average, numbers_and_second_derivatives]

if __name__ == "__main__":
    rank, store = int(sys.argv[1]), sys.argv[2]
    dist.init_process_group(
        "gloo", f"file://{store}", timedelta(seconds=60), world_size=2, rank=rank
    )
    for check in CHECKS:
        torch.manual_seed(0)
        check(rank)
    dist.barrier()
    dist.destroy_process_group()
    os._exit(0)  # See EXIT_OF_A_RANK in helpers.py.
