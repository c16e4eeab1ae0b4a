"""Grades that rules cannot give: a model judge's verdicts (`model`) and people's labels (`labels`).

`review.Reviewer` adds both to a grade, and `outcome_labels` lets labels decide its status.
"""
