"""Counts and statistics of a tensor, taken on its device."""
