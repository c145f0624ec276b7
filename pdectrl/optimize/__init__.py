"""Optimal controls, by direct transcription or by adjoints."""
