"""What cohorts are worth, and how many players and how much revenue the next month will bring."""
