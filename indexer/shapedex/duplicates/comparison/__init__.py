"""Decide whether two meshes are duplicates, by aligning them and measuring their distance."""
