"""How the front doors reach the engine.

Gluon's dataset, sampler and transforms become a chain: `tables`, `recipe` and `translation`. torch's own loader keeps
its order, and asks for each batch's images: `requests` and `filling`.
"""
