"""The loops engine: one plain compiled loop an operation, on one thread or several. The ablation's first two rungs."""
