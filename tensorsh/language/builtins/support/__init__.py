"""The work of the larger built-ins, which is imported only when they are called."""
