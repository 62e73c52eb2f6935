"""Tensors in files. Reading a header imports no NumPy, so that `tensorsh ls` answers at once."""
