"""From a chain to the plan of one epoch. Nothing here reads a row."""
