"""All that is particular to tables is here: their files, their columns, and the rules between those."""
