"""Call any HTTP classifier, given a TOML file that says how to send an input and where the answer is."""
