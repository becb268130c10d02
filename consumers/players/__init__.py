"""Pure functions that apply an event to a player, fold their old sessions and merge two players."""
