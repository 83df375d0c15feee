"""The layer under the trainers that cast a model to 16 bits.

Each trains and saves a model, which must then give the same layer outputs in float32.
"""

import os
import sys
from pathlib import Path

import pytest
import torch
from helpers import LOOPBACK, ROOT, run
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from torch_ops.nn import YeoJohnson


def data():
    """Prices, longitudes and a large column of both signs, with a target that is linear in z."""
    z = torch.randn(1024, 3, generator=torch.Generator().manual_seed(0))
    x = torch.stack([2e5 * z[:, 0].exp(), -73.97 + 0.04 * z[:, 1], 5e4 + 2e4 * z[:, 2]], 1)
    return x, (z[:, :1] + z[:, 2:]) / 2


def new_model():
    return nn.Sequential(YeoJohnson(3), nn.Linear(3, 1))


def assert_reloads(state, trained_lambdas):
    x, target = data()
    reloaded, expected = new_model(), YeoJohnson(3).fit(x)
    reloaded.load_state_dict(state)
    assert not torch.equal(expected.lambda1, trained_lambdas)
    expected.lambda1.data = trained_lambdas
    assert torch.equal(reloaded[0](x), expected(x))
    assert (reloaded(x) - target).square().mean() < 0.02


def test_lightning_with_bf16_true(tmp_path):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = new_model()

        def training_step(self, batch, _):
            return nn.functional.mse_loss(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05)

    module = Module()
    module.model[0].fit(data()[0])
    trainer = lightning.Trainer(
        precision="bf16-true", max_epochs=20, accelerator="cpu", default_root_dir=tmp_path
    )
    # Lightning rounds the raw input, which merges the longitudes.
    with pytest.warns(UserWarning, match="column 1 needs more digits .* bf16-mixed"):
        trainer.fit(module, DataLoader(TensorDataset(*data()), batch_size=64))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    state = Module.load_from_checkpoint(tmp_path / "last.ckpt").model.state_dict()
    assert_reloads(state, module.model[0].lambda1.data)


def hugging_face_model(new_body=new_model):
    from transformers import PretrainedConfig, PreTrainedModel

    class Model(PreTrainedModel):
        config_class = PretrainedConfig

        def __init__(self, config):
            super().__init__(config)
            self.body = new_body()
            self.post_init()

    return Model, Model(PretrainedConfig())


def test_hugging_face_with_a_missing_an_earlier_and_a_float64_state(tmp_path):
    from safetensors.torch import save_file

    def loaded(kind, width, state):
        Model, blank = hugging_face_model(lambda: nn.Sequential(kind(width), nn.Linear(1, 1)))
        blank.save_pretrained(tmp_path)
        tensors = {f"body.0.{name}": tensor.clone() for name, tensor in state.items()}
        save_file(tensors | {"body.1.bias": torch.ones(1)}, tmp_path / "model.safetensors")
        return Model.from_pretrained(tmp_path, dtype=torch.float32).body[0]

    with pytest.warns(UserWarning, match="has not been fitted"):
        assert_close(loaded(YeoJohnson, 3, {})(data()[0]), data()[0])

    for folder in (ROOT / "tests" / "stored").glob("v?"):
        states, outputs = torch.load(folder / "states.pt"), torch.load(folder / "outputs.pt")
        for name, old in torch.load(folder / "layers.pt", weights_only=False).items():
            layer = loaded(type(old), old.num_features, states[name])
            result = torch.export.export(layer, (outputs["x"],)).module()(outputs["x"])
            assert_close(result, outputs[name][0], rtol=1e-5, atol=1e-6)

    x = 1.7e9 + 1000 * torch.rand(200, dtype=torch.float64)
    wide = YeoJohnson(1, dtype=torch.float64).fit(x)
    assert_close(loaded(YeoJohnson, 1, wide.state_dict())(x), wide(x), rtol=0, atol=1e-3)


def test_hugging_face_keeps_a_frozen_lambda_and_an_offloaded_fit(tmp_path):
    x, _ = data()
    Model, first = hugging_face_model(
        lambda: nn.Sequential(YeoJohnson(3, learnable=False), nn.Linear(3, 1))
    )
    first.body[0].fit(x)
    first.save_pretrained(tmp_path / "model")
    assert not Model.from_pretrained(tmp_path / "model").body[0].lambda1.requires_grad
    places = {"body.0": "disk", "body.1": "cpu"}
    for buffers in (False, True):
        model = Model.from_pretrained(
            tmp_path / "model", device_map=places, offload_folder=tmp_path, offload_buffers=buffers
        )
        assert model.body[0].lambda1.is_meta
        assert_close(model.body(x), first.body(x))


def test_a_layer_that_accelerate_has_loaded_keeps_its_fit_in_a_new_model(tmp_path):
    from accelerate import load_checkpoint_in_model

    x, _ = data()
    fitted, layer = YeoJohnson(3).fit(x), YeoJohnson(3, device="meta")
    torch.save(fitted.state_dict(), tmp_path / "layer.bin")
    load_checkpoint_in_model(layer, str(tmp_path / "layer.bin"), device_map={"": "cpu"})
    _, model = hugging_face_model(lambda: layer)
    assert_close(model.body(x), fitted(x))


def test_hugging_face_in_float16(tmp_path):
    (x, target), (Model, first) = data(), hugging_face_model()
    first.body[0].fit(x)
    first.save_pretrained(tmp_path / "first")
    model = Model.from_pretrained(tmp_path / "first", dtype=torch.float16)
    assert torch.equal(model.body[0](x), first.body[0](x).half())

    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.mse_loss(model.body(x).float(), target).backward()
        optimizer.step()
    model.save_pretrained(tmp_path / "trained")
    reloaded = Model.from_pretrained(tmp_path / "trained", dtype=torch.float32)
    assert_reloads(reloaded.body.state_dict(), model.body[0].lambda1.data)


@pytest.mark.parametrize("policy", ["everywhere", "not on the layer"])
def test_fsdp2_with_mixed_precision(policy, tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command += ["--local-addr=127.0.0.1", __file__, policy, tmp_path / "state.pt"]
    run(command, env=LOOPBACK | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")})
    state = torch.load(tmp_path / "state.pt")
    assert_reloads(state, state["0.lambda1"])


def train_on_this_rank(policy, path):
    import torch.distributed as dist
    from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    x, target = (tensor.chunk(2)[dist.get_rank()] for tensor in data())
    model, mesh = new_model(), init_device_mesh("cpu", (2,))
    model[0].fit(data()[0])
    mixed = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
    if policy == "everywhere":
        fully_shard(model, mesh=mesh, mp_policy=mixed)
        with pytest.warns(UserWarning, match="column 1 needs more digits"):
            model(x).sum().backward()
    else:  # This is the cure that the warning gives.
        expected = model[0](x)
        fully_shard(model[1], mesh=mesh, mp_policy=mixed)
        fully_shard(model, mesh=mesh)
        hook = model[0].register_forward_hook(lambda _, __, y: assert_close(y, expected))
        model(x).sum().backward()
        hook.remove()

    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x).float(), target).backward()
        optimizer.step()
    state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    if dist.get_rank() == 0:
        torch.save(state, path)
    dist.destroy_process_group()


if __name__ == "__main__":
    train_on_this_rank(*sys.argv[1:])
    os._exit(0)  # See EXIT_OF_A_RANK in helpers.py.
