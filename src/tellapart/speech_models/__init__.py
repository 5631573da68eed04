"""Model download, the ONNX runtime wrapper, and one module for each model."""
