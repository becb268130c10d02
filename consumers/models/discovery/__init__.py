"""Finds activations in raw events. `onemore init` and the suggestions of a running service both use it."""
