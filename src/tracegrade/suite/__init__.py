"""What a user writes: suites and tasks, and how they are loaded.

- `suite`, `task`, `options`: a `Suite`, its `Task`s, and a benchmark's own rules for one.
- `calls`, `matchers`, `checks`, `rules`, `faults`: the parts of a task.
- `shell`, `sql_checks`: the checks that run a test command or a query.
- `loading`: a suite from a file. `python_files` imports a user's code. A task file is parsed by `yaml_files`,
  `json_files` or `csv_files` into `located` data, validated by `schema`, and turned into tasks by `specs`.
"""
