"""Grades a trace twice: its outcome, and each of its steps.

`attempt.grade_attempt` is the entry point. It takes an `answer_key.AnswerKey`, which is made once for each task by
running the reference (`solutions`) and learning which of its values are generated (`variation`).

The outcome is graded in `outcome`, with `state_checks` for the final state and `said` for replies; `alignment` first
rewrites the goal with the attempt's own ids and times. Steps are graded in `calls` and `steps`, or in `reference_free`
for an import with no reference, and their text in `statements`. `judge` adds a model's verdicts and people's
labels.
"""
