"""Rounding or bug: how far rounding alone can move a result, and a verdict by that."""
