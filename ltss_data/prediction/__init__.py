"""Labelling pictures and videos with a model, which may be a run in torch or its ONNX file."""
