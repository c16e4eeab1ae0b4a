"""Finds the message at which a failure began, and whose fault it was.

`finding` is the entry point. It follows wrong values back with `choices`, missing and unwanted calls with `actions`,
and wrong words with `answers`; `open_tasks` holds the evidence against a task. All read the conversation through
`dialogue` and `wording`. `judging` lets a model choose instead.
"""
