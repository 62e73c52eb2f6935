"""The data that histograms, heat maps and plots are drawn from."""
