"""The Redis server that Onemore starts by itself in the data folder."""
