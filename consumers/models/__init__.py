"""The statistical models. They take arrays and return arrays or parts of a snapshot, and do no I/O."""
