"""The language: its syntax, evaluator, built-in names, sessions, commands and completion."""
