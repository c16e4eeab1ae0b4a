"""The run file, one SQLite database for each run.

`run` reads it and `writer` writes it; during a run, `journal` does the commits in a thread. `schema` has the tables.
`opening`, `disk` and `locking` deal with the file system, and `ownership` with whether a run may name code to load.
`arrivals` and `explanations` are optional tables. `folder` finds a folder's runs, and `differences` compares two.
Import from those modules: a report should not have to load the writer.
"""
