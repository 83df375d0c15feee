"""One module per operator: its function, fake, vmap rule and portable definition."""
