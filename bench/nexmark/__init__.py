"""The Nexmark benchmark, on rillway and its peers, checked by DuckDB."""
