"""Benchmarks of state larger than memory, restarts, churn, idle queries and lookups."""
