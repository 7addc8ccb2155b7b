"""The two commands, and the networks, timer and reports that they and benchmarks/ share."""
