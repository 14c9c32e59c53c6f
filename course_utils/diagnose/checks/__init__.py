"""The checks of `audit`. Each `check` returns its findings, or raises `Skip` with the reason."""
