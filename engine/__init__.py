"""Execution: plans, the optimizer, operators, functions and their two tiers of kernels."""
