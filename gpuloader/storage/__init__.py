"""Where bytes lie: paths, URLs, reads of many files or spans, and what is saved between runs."""
