"""Calling a user's function on rows: in place, on threads or in processes."""
