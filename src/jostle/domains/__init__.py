"""All that is particular to one kind of input. The layers below name none of them."""
