"""Runs of rillway on several processes."""
