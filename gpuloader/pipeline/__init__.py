"""From a chain of steps to a plan, and from a plan to batches."""
