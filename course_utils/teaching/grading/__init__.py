"""`course-utils grade`, which marks a folder or a zip of submitted notebooks.

`command` takes each notebook through five stages:

1. `listing` finds the files, also inside zips, and `senders` reads from their paths who handed them in.
2. `submissions` reads the notebooks, and `matching` finds their senders in a `gradebook` or a homework's key.
3. `plan` chooses the statements to run, by comparing them with the lesson in `syllabus`.
4. `marking` runs them in a `kernel`, where `examiner` calls the checks, and `guard` enforces the `sandbox`.
5. `reports` writes the marks, and fills the pages in templates/.
"""
