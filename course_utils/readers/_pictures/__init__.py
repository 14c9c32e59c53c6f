"""Decoding picture files, one format or one concern a file."""
