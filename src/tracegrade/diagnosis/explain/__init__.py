"""Finds where each failed attempt broke, by replaying it with edits until it passes.

`attempt.explain_attempt` is the entry point. `repair` and `turns` search for the edits, `mistakes` gathers the evidence
for each, `root` finds the message and the party that began it, and `overview` groups the results across a run.
"""
