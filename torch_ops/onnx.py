"""Export to standard ONNX operators. It needs the `onnx` extra."""

from collections.abc import Callable

__all__ = ["translation_table"]


def translation_table() -> dict[Callable[..., object], Callable[..., object]]:
    """Make a table that translates this package's operators into standard ONNX operators.

    A model that calls `fit_windows` cannot be exported, since ONNX has no form for its search.

    Returns:
        A new dictionary, to pass as `custom_translation_table` to
        `torch.onnx.export(..., dynamo=True)`.

    Raises:
        ImportError: If the `onnx` extra is not installed.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> class Model(torch.nn.Module):
        ...     def forward(self, x):
        ...         return torch_ops.box_cox(x, 0.5)
        >>> table = torch_ops.onnx.translation_table()
        >>> program = torch.onnx.export(
        ...     Model().eval(), (torch.ones(2),), custom_translation_table=table, verbose=False
        ... )
        >>> {node.domain for node in program.model_proto.graph.node}
        {''}
    """
    from ._integrations.onnx import TABLE

    return dict(TABLE)
