"""Fusing primitives into passes, and running them on a workspace."""
