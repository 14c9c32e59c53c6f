"""Tools that examine a loader: `audit` for its bugs, and `profile` for its speed."""
