"""The state in Redis. This is the only code that knows its keys and commands."""
