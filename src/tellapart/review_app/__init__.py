"""The review page: a server on the loopback address, and the front end in `static`."""
