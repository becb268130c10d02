"""Counts for analysts: activity, cohorts and progress, and the retention alarm."""
