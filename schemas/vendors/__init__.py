"""Messages of other analytics tools, as their SDKs send them and as their exports hold them, in Onemore's shape.

Each vendor has a module with a `convert`, which takes one message and returns its calls.
"""
