"""The sample suite (`desk` and `tasks`) and its scripted agents (`agents` and `scripts`)."""
