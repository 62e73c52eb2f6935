"""What every layer shares: errors, limits, dtypes and the base of reports. It needs no NumPy."""
