"""A decoder for windows of baseline JPEGs."""
