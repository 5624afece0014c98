"""A run as one ONNX graph, from a picture of any size to its labels."""
