"""The five operators, and `where`. Each module has the function, and the record for torch."""
