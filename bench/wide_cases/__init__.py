"""One benchmark across the formats, sinks, functions and interfaces."""
