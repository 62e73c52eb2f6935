"""The Python API: what `import tensorsh` gives, beside sessions."""
