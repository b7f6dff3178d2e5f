"""Declare each option once. This package imports no torch, so that `jostle --help` is quick."""
