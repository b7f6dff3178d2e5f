"""One file for each symptom, with its probe, its measurement, its thresholds and its finding.

Unless a comment says otherwise, each threshold was set between plain models and defences that mask.
"""
