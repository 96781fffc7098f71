"""A dataset's chain as plain data."""
