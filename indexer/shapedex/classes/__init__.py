"""Classes and concepts: generators, densities, one-class classifiers and training."""
