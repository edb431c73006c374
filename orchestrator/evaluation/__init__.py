"""Translating with a model, and scoring translations."""
