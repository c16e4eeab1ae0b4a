site_name: tracegrade
strict: true
use_directory_urls: false
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [site.css]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: ["docs/hooks.py:RuntimeSignatures"]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            line_length: 88
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/app.md
      - guides/suites.md
      - guides/running.md
      - guides/debugging.md
      - guides/improving.md
      - guides/release-loop.md
      - guides/judges.md
      - guides/importing.md
      - guides/tickets.md
      - guides/reviewing.md
      - guides/scaling.md
      - guides/training.md
      - guides/extending.md
  - Concepts:
      - concepts/grading.md
      - concepts/glossary.md
      - concepts/architecture.md
  - Reference:
      - reference/cli.md
      - Python:
          - reference/python.md
          - reference/results.md
          - reference/extend.md
      - Suites:
          - reference/tasks.md
          - reference/task-files.md
          - reference/faults.md
          - reference/audit.md
          - reference/drafting.md
      - Environments:
          - reference/app.md
          - reference/environments.md
          - reference/sql.md
          - reference/services.md
          - reference/shell.md
      - Agents and runs:
          - reference/models.md
          - reference/frameworks.md
          - reference/any-language.md
          - reference/runs.md
          - reference/reuse.md
          - reference/workers.md
          - reference/run-file.md
      - Results:
          - reference/verdicts.md
          - reference/statements.md
          - reference/metrics.md
          - reference/judges.md
          - reference/labels.md
          - reference/explain.md
          - reference/fork.md
          - reference/compare.md
          - reference/gate.md
          - reference/history.md
          - reference/notebooks.md
          - reference/viewer.md
      - Formats:
          - reference/importing.md
          - reference/formats-agents.md
          - reference/formats-frameworks.md
          - reference/formats-atif.md
          - reference/formats-otel.md
          - reference/export.md
      - Published suites:
          - reference/published/index.md
          - reference/published/tau.md
          - reference/published/bfcl.md
          - reference/published/harbor.md
          - reference/published/swe-bench.md
          - reference/published/pinchbench.md
          - reference/published/gaia2.md
      - reference/performance.md
