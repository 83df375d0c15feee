"""Runs the portable definitions on the values of an ONNX graph."""
