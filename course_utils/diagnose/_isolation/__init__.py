"""Running the user's code in other processes. Nothing here knows of reports or checks."""
