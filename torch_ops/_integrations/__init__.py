"""The operators in torch's other tools. Each module reads the registry."""
