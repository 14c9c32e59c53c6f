"""Tools that examine a loader: `profile` for its speed."""
