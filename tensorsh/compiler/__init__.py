"""Graphs of primitives: how to build them, and the passes, fusion and plans that run them."""
