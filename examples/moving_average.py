"""Three moving averages of a bfloat16 model. Rounded to nearest, a bfloat16 one never moves."""

import torch

from torch_ops import foreach_lerp_

STEPS, DECAY = 1000, 0.999

torch.manual_seed(0)
model = torch.nn.Linear(64, 64, dtype=torch.bfloat16).requires_grad_(False)
for parameter in model.parameters():
    parameter.fill_(2)  # stands for training, away from a start of 1

print(f"{'exact':22}{2 - DECAY**STEPS:.2f}")
for name, dtype, stochastic in (
    ("float32", torch.float32, False),
    ("bfloat16, nearest", torch.bfloat16, False),
    ("bfloat16, stochastic", torch.bfloat16, True),
):
    average = [torch.ones_like(parameter, dtype=dtype) for parameter in model.parameters()]
    for _ in range(STEPS):
        foreach_lerp_(average, model.parameters(), 1 - DECAY, stochastic=stochastic)
    print(f"{name:22}{average[0].float().mean():.2f}")
