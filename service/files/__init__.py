"""History files: reading whatever a studio exported, and proposing a game definition from it."""
