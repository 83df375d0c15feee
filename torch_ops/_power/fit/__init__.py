"""The fit: passes over the data, which drive each column's search in csrc/power/fit."""
