"""Each chat protocol's requests, replies, streams and errors, read and written without any I/O.

To add one, subclass `interface.WireProtocol` in a package of its own and list it in `registry`.
"""
