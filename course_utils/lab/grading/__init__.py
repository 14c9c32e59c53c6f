"""`course-utils grade`, which marks a folder or a zip of submitted notebooks.

`command` takes each notebook through five stages:

1. `listing` finds the files, also inside zips. `submissions` reads the notebooks among them:
   `lab.notebook_files` gets the cells, and `lab.statements` splits them into statements.
2. `naming` works out who handed each one in. For a homework, `ownership` finds that student in the key.
3. `plan` chooses the statements to run, by comparing them with the lesson in `syllabus`.
4. `marking` runs them in a `kernel`, inside which `examiner` calls the checks.
5. `reports` writes the marks and the feedback.
"""
