"""What the front doors have in common: turning another library's dataset, sampler and transforms into a chain."""
