"""Compiled decoders for the regular files of the commonest formats, each entered once for a chunk, without the GIL.

They decline whatever is irregular or damaged, for `formats.readers` to judge, and give the same pixels as those.
"""
