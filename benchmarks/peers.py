"""The peers, each made from a formula that is written once against an array module."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import onnxruntime
import torch
from torch import Tensor

import torch_ops

from .harness import Call

Formula = Callable[..., Any]  # (array module, *arrays) -> array


class _Module(torch.nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: Tensor) -> Tensor:
        return self.function(*tensors)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, fullgraph=True, dynamic=False)


def in_torch(function: Callable[..., Any], *arguments: Any) -> dict[str, Call]:
    return {
        "eager": partial(function, *arguments),
        "Inductor": partial(compiled(lambda *a: function(*a)), *arguments),
    }


def in_jax(formula: Formula, *tensors: Tensor) -> dict[str, Call]:
    jax.config.update("jax_enable_x64", True)
    function = jax.jit(partial(formula, jax.numpy))
    arrays = [jax.numpy.asarray(t.numpy()) for t in tensors]
    return {"JAX": lambda: function(*arrays).block_until_ready()}


def in_onnx_runtime(function: Callable[..., Tensor], *tensors: Tensor) -> dict[str, Call]:
    program = torch.onnx.export(
        _Module(function).eval(),
        tensors,
        dynamo=True,
        verbose=False,
        custom_translation_table=torch_ops.onnx.translation_table(),
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    feed = {i.name: t.numpy() for i, t in zip(session.get_inputs(), tensors, strict=True)}
    return {"ONNX Runtime": partial(session.run, None, feed)}


def everywhere(
    formula: Formula, *tensors: Tensor, builtin: Callable[..., Tensor] | None = None
) -> dict[str, Call]:
    """Every peer that can take these tensors. Torch runs `builtin`, where it has one."""
    function = builtin or partial(formula, torch)
    peers = in_torch(function, *tensors)
    if all(t.dtype != torch.bfloat16 for t in tensors):
        peers["NumPy"] = partial(formula, np, *(t.numpy() for t in tensors))
        # These two have no strides, and their idle threads spin on the cores of the next contender.
        if all(t.is_contiguous() for t in tensors) and torch.get_num_threads() == 1:
            peers |= in_jax(formula, *tensors) | in_onnx_runtime(function, *tensors)
    return peers


def training_step(
    function: Callable[..., Tensor], leaves: list[Tensor], grad: Tensor
) -> tuple[Tensor, ...]:
    result = function(*leaves)
    return result, *torch.autograd.grad(result, leaves, grad)


def in_training(
    function: Callable[..., Tensor], leaves: list[Tensor], grad: Tensor
) -> dict[str, Call]:
    return {
        "eager": partial(training_step, function, leaves, grad),
        "Inductor": partial(training_step, compiled(lambda *a: function(*a)), leaves, grad),
    }
