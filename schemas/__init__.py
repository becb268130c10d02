"""Everything that crosses a boundary, as types. No I/O."""
