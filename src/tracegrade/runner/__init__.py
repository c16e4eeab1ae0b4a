"""Running a suite.

`config` holds a run's options, and `resolve` turns them into a `RunContext`. `run` makes or reopens the run file, and
its `scheduler` keeps attempts in flight on an `executor`: in this process, or on `workers`. `attempt` runs one
conversation, and `grading` stores its grade. Import each from its own module: reading a run needs few of them.

`reuse` answers model requests from an earlier run, with this attempt's ids from `substitution`, and `texts` applies
`--texts`. `fingerprint` and `revision` record what was run. For stored runs, `baseline` chooses one from a folder,
`gate` decides on one, and `labelling` sets people's labels.
"""
