"""The search index: descriptor values, index versions, vectors and HNSW indexes."""
