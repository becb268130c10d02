"""The Redis server that Onemore starts by itself, in the data folder, when it is given none."""
