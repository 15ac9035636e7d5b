"""Class models fitted to a few examples: kernel densities and one-class classifiers."""
