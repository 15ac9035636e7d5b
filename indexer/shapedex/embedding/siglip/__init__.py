"""SigLIP (Zhai, Mustafa, Kolesnikov and Beyer 2023), the default image-text model."""
