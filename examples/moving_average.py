"""Three moving averages of a bfloat16 model. Rounded to nearest, a bfloat16 one never moves."""

import torch
from torch.optim.swa_utils import AveragedModel

from torch_ops.swa_utils import get_ema_multi_avg_fn

STEPS, DECAY = 1000, 0.999

torch.manual_seed(0)
model = torch.nn.Linear(64, 64, bias=False, dtype=torch.bfloat16)
nearest, stochastic = get_ema_multi_avg_fn(DECAY), get_ema_multi_avg_fn(DECAY, stochastic=True)
averages = {
    "float32": AveragedModel(model, multi_avg_fn=nearest).float(),
    "bfloat16, nearest": AveragedModel(model, multi_avg_fn=nearest),
    "bfloat16, stochastic": AveragedModel(model, multi_avg_fn=stochastic),
}

for step in range(STEPS + 1):
    torch.nn.init.constant_(model.weight, 2 if step else 1)  # stands for training
    for average in averages.values():
        average.update_parameters(model)

print(f"{'exact':22}{2 - DECAY**STEPS:.2f}")
for name, average in averages.items():
    print(f"{name:22}{average.module.weight.float().mean():.2f}")
