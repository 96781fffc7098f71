"""Parsers of file headers and records."""
