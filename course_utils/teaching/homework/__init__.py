"""`course-utils assign`, which writes each student a pipeline with bugs, and the checks that mark it.

- `command` reads the `class_list`, lets `choosing` draw an assignment for each student, and keeps them in
  the `key`. `writing` fills `notebook.md` with the pieces of code in `bugs.toml`.
- `probing` sends test pictures through a pipeline in its kernel, and `promises` judges what came out in the
  grader's own process. They know the student's sizes, but not which bugs were planted.
"""
