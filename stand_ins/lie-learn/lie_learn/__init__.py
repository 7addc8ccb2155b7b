"""filtra-escnn's stand-in for lie-learn. It has only `wigner_D_matrix`, which escnn uses."""
