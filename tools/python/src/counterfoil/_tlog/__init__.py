"""RFC 6962 and the C2SP formats, with no I/O. What is malformed or does not verify raises `ValueError`."""
