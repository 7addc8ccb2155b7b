"""`filtra train`: how well each basis learns."""
