"""Analysis of finished runs and of suites.

`explain` finds where a failed attempt broke, `audit` tests a suite's own checks, and `fork` restores an attempt to one
of its steps; all three replay calls (`replay`). `calibration` says whether a run's judge can be trusted, and `card`
whether two runs are comparable.

`prompts` finds how two runs' prompts and tools differ, and `texts` exports one run's. `search` looks for better ones,
and `answers` keeps the tasks' answers out of them.
"""
