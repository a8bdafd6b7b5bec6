"""Thin commands, and the only code that prints. Heavy imports wait until a command runs, so help is quick."""
