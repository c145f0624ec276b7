"""One instance over its whole horizon, with exact derivatives by the controls."""
