"""The pieces that a plan is made of, which read and transform chunks."""
