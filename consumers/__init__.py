"""The write side: the log, the worker, the store and the trainer."""
