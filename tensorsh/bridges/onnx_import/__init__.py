"""ONNX files as models: a table from ONNX's ops to ours, and what reads a graph through it."""
