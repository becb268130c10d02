"""Pure models: arrays in, arrays and snapshot parts out."""
