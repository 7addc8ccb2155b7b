"""The mathematics of FILTRA, in numpy. It knows no host and no torch."""
