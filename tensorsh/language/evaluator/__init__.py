"""The only walker of the syntax tree, for both modes."""
