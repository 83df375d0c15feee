"""The layer in torch operations, for other devices, lowered programs and ONNX."""
