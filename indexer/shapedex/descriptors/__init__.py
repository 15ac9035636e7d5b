"""Descriptors: a mesh in, arrays out. `registry` lists the ones that are indexed."""
