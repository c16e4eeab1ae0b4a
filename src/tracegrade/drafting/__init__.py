"""Drafts task files from a run's attempts or from support tickets.

`attempts` and `tickets` make a `Draft` of each record, and `recording` runs the agent on tickets. `finishing` puts
stand-ins from `redaction` in place of personal data. `outcomes` replays each attempt to find its outcome, with the
help of `free_text`, `expectations` and `says`. `task_files` writes the YAML.

For `review`, `wording` describes an outcome, `review` groups the tasks, and `editing` rewrites the file.
"""
