"""Read bytes as meshes and images: file formats, archives and external resources."""
