"""Call a scikit-learn estimator or a booster, and find out what it knows of its columns."""
