"""Exports a run as flat tables, as training data and as SWE-bench predictions."""
