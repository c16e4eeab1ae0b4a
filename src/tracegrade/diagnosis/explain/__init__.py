"""Finds where each failed attempt broke, by replaying it with edits until it passes.

`attempt.explain_attempt` is the entry point, and `overview` groups its results across a run.
"""
