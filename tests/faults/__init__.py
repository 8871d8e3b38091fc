"""Crashes and other faults, for any source and sink. tests/README.md says how to add a sink."""
