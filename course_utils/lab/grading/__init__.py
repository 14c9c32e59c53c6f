"""`course-utils grade`. A submission is read, planned, run in a kernel and reported, in that order."""
