"""Find the first node of a model whose own error rounding does not explain."""
