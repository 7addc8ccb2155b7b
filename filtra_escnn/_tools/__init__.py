"""What users do with a whole model: convert it, export it and measure it."""
