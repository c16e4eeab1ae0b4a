"""Running a suite.

`config` holds a run's options, and `resolve` turns them into a `RunContext`. `run` makes or reopens the run file, and
its `scheduler` keeps attempts in flight on an `executor`: in this process, or on `workers`. `attempt` runs one
conversation, and `grading` stores its grade. Import each from its own module: reading a run needs few of them.
"""
