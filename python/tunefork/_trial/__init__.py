"""What runs in templates and trials. It starts no thread, and loads no native module of Tunefork's.

The other end of each socket here is in `worker/src`: `protocol.rs` lists the messages.
"""
