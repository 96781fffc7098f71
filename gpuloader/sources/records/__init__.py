"""Sources over files that hold many records."""
