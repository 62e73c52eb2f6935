"""Statistics, comparisons and sweeps, as plain data."""
