"""Graphs as ONNX models. Every module here needs the onnx package."""
