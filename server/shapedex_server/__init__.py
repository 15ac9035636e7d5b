"""The command line and the HTTP server, both built on `shapedex.Library`."""
