"""Quicker CPU versions of torch's operators between the convolutions, with torch's values."""
