"""The transforms, one family a file. `course_utils.augment` exports them."""
