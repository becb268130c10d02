"""The HTTP API. It keeps no state of its own."""
