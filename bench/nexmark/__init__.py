"""The Nexmark benchmark, on rillway and on Flink, checked by DuckDB."""
