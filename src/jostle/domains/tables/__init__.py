"""Tables: their files and columns, the rules between columns, and the searches and proofs that obey those."""
