"""Finds shortfalls and gaps in the feed, by comparing the returns that came with those that were expected."""
