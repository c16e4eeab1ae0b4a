# yaml-language-server: $schema=../../docs/task-file.schema.json
environment: lockers
tasks:
  - id: two-parcels
    prompt: Store P7 and P8.
    checks: stored
