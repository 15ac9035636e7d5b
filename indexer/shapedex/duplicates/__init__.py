"""Duplicates: candidates, geometric comparison and the report."""
