"""Support for long-running commands: signals, supervision, the HTTP listener, TLS and logs."""
