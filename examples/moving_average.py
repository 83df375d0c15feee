"""A float32 moving average of bfloat16 weights, which bfloat16 state is too coarse to follow."""

import torch

import torch_ops

model = torch.nn.Linear(64, 64, dtype=torch.bfloat16).requires_grad_(False)
weights = [parameter.fill_(1) for parameter in model.parameters()]
average = [weight.float() for weight in weights]
coarse = [weight.clone() for weight in weights]

for weight in weights:
    weight.fill_(2)  # stands for training
for _ in range(1000):
    torch_ops.foreach_lerp_(average, weights, 0.001)
    torch_ops.foreach_lerp_(coarse, weights, 0.001)

print(
    f"exact {2 - 0.999**1000:.4f}, float32 {average[0].max():.4f}, bfloat16 {coarse[0].max():.4f}"
)
