"""The CPU's own `native` and `exact` products, which convert their operands as they pack them."""
