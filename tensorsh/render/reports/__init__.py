"""The layout of each kind of report."""
