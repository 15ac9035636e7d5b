"""What the library holds: roots, files, shapes and status."""
