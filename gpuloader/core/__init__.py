"""What every layer shares: columns, random numbers, errors, settings and threads."""
