"""SWE-bench Verified, Pro and Live.

`suite` loads the rows that `instances` reads. The agent works in `environment`, on a `checkout` whose changes `git`
keeps as a patch. `testing` runs the tests on that patch, and `logs` or the row's own `scripts` parse the result.
"""
