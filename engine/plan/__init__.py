"""Typed expressions and logical plans, as frozen dataclasses."""
