"""The checks of `audit`, for its use only. Each `check` returns findings, or raises `Skip`."""
