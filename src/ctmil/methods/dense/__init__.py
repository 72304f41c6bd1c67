"""The default method gives every cell of a fine map a logit, and learns from planted lesions."""
