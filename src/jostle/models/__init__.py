"""This package puts one `Oracle` in front of every kind of model."""
