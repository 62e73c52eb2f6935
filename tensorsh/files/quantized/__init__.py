"""Quantised checkpoints, in which a weight is several tensors: values, scales and zero points."""
