"""`course-utils init`, which writes a course folder and keeps it up to date without losing anybody's work.

`command` decides what happens to each file that `handout` makes. `folder` knows which files are still as the
course wrote them, and changes files in one step. `answers` puts a learner's answers into a new lesson.
"""
