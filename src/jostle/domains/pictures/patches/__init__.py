"""This package holds the threat of one square with any content, and the searches for its place and content."""
