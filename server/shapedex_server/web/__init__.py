"""The web page: static files that use the public HTTP API."""
