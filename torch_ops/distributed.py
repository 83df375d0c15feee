"""Kept for programs that import it. `import torch_ops` alone gives DTensor its rules."""

__all__: list[str] = []
