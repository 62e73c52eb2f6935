"""The longer lowerings, which several ops build on. No record is defined here."""
