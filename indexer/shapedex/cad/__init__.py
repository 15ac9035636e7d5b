"""Measure machine parts: oriented dimensions, volume and holes."""
