"""The engine works out what the steps of a pipeline mean for each target, and has a backend run them."""
