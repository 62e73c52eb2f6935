"""How two tensors differ, and why."""
