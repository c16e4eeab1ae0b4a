"""Reads and writes other tools' trace formats.

An import goes through `discovery` (files, folders and archives), `reading` (which picks a format by content),
`collecting` (one run from many records) and, with a suite, `replaying`. Each format is a module or package named after
it that provides a `base.Format`. `exporting` writes tables and training data. Nothing is imported here, so that a
command loads only the formats that it uses.
"""
