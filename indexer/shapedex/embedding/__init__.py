"""The image-text model, behind one interface."""
