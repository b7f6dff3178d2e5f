"""Threats of a few numbers, such as an angle or a change of brightness."""
