"""Three moving averages of a bfloat16 model. Rounded to nearest, a bfloat16 one never moves."""

import torch

from torch_ops.swa_utils import get_ema_multi_avg_fn

STEPS, DECAY = 1000, 0.999

model = torch.nn.Linear(64, 64, dtype=torch.bfloat16).requires_grad_(False)
for parameter in model.parameters():
    parameter.fill_(2)  # This stands for training, which has moved the weights from 1 to 2.

print(f"{'exact':22}{2 - DECAY**STEPS:.2f}")
for name, dtype, update in (
    ("float32", torch.float32, get_ema_multi_avg_fn(DECAY)),
    ("bfloat16, nearest", torch.bfloat16, get_ema_multi_avg_fn(DECAY, stochastic=False)),
    ("bfloat16, stochastic", torch.bfloat16, get_ema_multi_avg_fn(DECAY)),
):
    averages = [torch.ones_like(parameter, dtype=dtype) for parameter in model.parameters()]
    for step in range(STEPS):
        update(averages, list(model.parameters()), step)  # AveragedModel makes this call.
    print(f"{name:22}{averages[0].float().mean():.2f}")
