"""The driver: it turns a Tuner's settings into the core's `Spec`, runs it, and answers for the Python hooks.

Trials never import it.
"""
