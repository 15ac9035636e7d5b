"""Align two revisions of a part, and find where material was added or removed."""
