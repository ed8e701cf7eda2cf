"""Products, normalisation and attention over the rows of a CSR matrix."""
