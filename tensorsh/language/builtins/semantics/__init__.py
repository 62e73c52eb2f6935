"""What operators, attributes, subscripts and calls mean for each kind of value."""
