"""Exports a fine-tuned encoder to ONNX, with its hidden states as outputs."""
