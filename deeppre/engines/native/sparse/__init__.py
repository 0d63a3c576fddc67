"""The native engine's form for sparse plans: wide top-k layers."""
