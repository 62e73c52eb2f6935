"""Each format has a module with `read`, and with `write` if it can be saved."""
