"""Images that a folder, a list or a table names."""
