"""Which step of a computation loses its accuracy."""
