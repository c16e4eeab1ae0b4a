"""Reads and writes other tools' trace formats.

An import goes through `discovery` (files, folders and archives), `reading` (which picks a format by content),
`collecting` (one run from many records, which wait in a `spool`) and, with a suite, `replaying`. `omissions` notices
calls that were not read. For `--append`, `appending` recognises known conversations and `continuing` joins their parts.

Each format is a module or package named after it that provides a `base.Format`; coding agents' are in `agent_logs`.
They share `transcript`, `conversation`, `control_flow` and `times`. `exporting` writes tables and training data.
Nothing is imported here, so that a command loads only the formats that it uses.
"""
