"""The fork server. It runs in an engine's own Python, and so imports only the standard library and psutil."""
