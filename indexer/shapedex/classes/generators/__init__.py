"""Generators: JavaScript programs that describe a class of shapes, and the host that runs them."""
