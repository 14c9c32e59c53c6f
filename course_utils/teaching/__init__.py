"""For instructors: `homework` is behind `course-utils assign`, and `grading` behind `course-utils grade`."""
