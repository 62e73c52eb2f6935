"""Traced expressions on other frameworks, and as ONNX models."""
