"""Text: strings that are changed by a few edits, typos, lookalikes, invisible characters or swapped words."""
