"""Meshes, scenes, pose normalisation, voxelisation, rendering and distance queries."""
