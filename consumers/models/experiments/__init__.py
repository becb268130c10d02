"""The statistics of A/B tests, campaigns and triggers."""
