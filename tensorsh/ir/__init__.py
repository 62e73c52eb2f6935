"""Named ops, the tensors that they take, and the graphs that they form."""
