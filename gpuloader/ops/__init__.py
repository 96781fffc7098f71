"""Ops check their arguments, draw a chunk's parameters and name primitives. They hold no pixel code."""
