"""Shuffles, samplers and shards as arithmetic on row numbers."""
