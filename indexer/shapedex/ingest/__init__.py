"""Bring the index up to date with folders of models."""
