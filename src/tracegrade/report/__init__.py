"""Presents results as terminal text, Markdown, JUnit XML and HTML. No figure is computed here.

Each module turns a command's JSON result into `blocks`, which `terminal` prints or `blocks.to_markdown` converts.
`viewer` is the HTML page. Nothing is imported here, so that a command loads only what it prints.
"""
