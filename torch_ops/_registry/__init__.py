"""What the operators share: their registry, checks, layouts, batching and arithmetic."""
