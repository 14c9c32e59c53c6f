"""`course-utils grade`, which marks a folder of submitted notebooks.

`command` takes each notebook through four stages:

1. `submissions` finds it. `reading` gets its cells, and `statements` splits them into statements.
2. `plan` chooses the statements to run, by comparing them with the lesson in `syllabus`.
3. `marking` runs them in a `kernel`, inside which `examiner` calls the exercise checks.
4. `reports` writes the marks and the feedback.
"""
