"""Export to standard ONNX operators. It needs the `onnx` extra."""

from collections.abc import Callable
from typing import Any

__all__ = ["translation_table"]


def translation_table() -> dict[Callable[..., Any], Callable[..., Any]]:
    """The `custom_translation_table` for `torch.onnx.export(..., dynamo=True)`."""
    from ._integrations.onnx import TABLE

    return dict(TABLE)
