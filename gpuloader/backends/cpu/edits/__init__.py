"""Edits on the CPU."""
