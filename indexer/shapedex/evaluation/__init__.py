"""Retrieval metrics and plots."""
