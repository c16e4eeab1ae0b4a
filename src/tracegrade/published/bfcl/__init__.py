"""The Berkeley Function Calling Leaderboard.

`single_turn` and `multi_turn` load the two suites from the files that `data` reads. `replies` finds the calls in a
stored reply, `checker` grades a single-turn answer, and `services_child` runs under bfcl-eval's interpreter.
"""
