"""The declaration language: symbols, operators and measures."""
