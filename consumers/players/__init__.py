"""Pure functions that apply an event to a player and settle a player into lessons."""
