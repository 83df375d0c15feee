"""One module for each operator: its function, and its record in the registry."""
