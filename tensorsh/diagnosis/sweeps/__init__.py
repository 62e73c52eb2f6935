"""The error of a function over every input of a dtype."""
