"""The power transforms beside `box_cox`, and all that fits them to data."""
