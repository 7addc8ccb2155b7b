"""Comparing the bases: models, data, measurements, reports and the command line."""
