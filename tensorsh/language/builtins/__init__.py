"""The built-in functions, by topic."""
