"""Every case."""

from wide_cases import functions, interfaces, queries, sinks, topics

CASES = [*queries.CASES, *functions.CASES, *interfaces.CASES, *topics.CASES, *sinks.CASES]
