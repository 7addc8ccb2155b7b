"""`filtra compare`: the size, speed and equivariance of one model in each basis."""
