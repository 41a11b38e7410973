"""Graph construction for frontends and passes, with shape inference and constant folding."""
