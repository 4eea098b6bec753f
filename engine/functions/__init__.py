"""The built-in functions and operators. Each is defined once, for both tiers, and registers itself."""
