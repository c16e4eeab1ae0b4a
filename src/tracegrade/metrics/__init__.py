"""Turns graded attempts into numbers.

`tally` counts one attempt, and `summary.RollUp` sums the tallies by task, tag and run. `estimators` has the intervals,
`comparison` and `paired` test runs against each other, `agreement` measures a judge against labels, and `gate` decides
a release. `traffic` counts what needs no outcome, `labels` what people decided, and `reuse` what was saved.
"""
