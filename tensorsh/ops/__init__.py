"""One record for each op, by topic."""
