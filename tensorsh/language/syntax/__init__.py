"""From text to a tree. Knows nothing of tensors."""
