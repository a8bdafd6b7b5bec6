"""The EM loop, and all that decides what it evaluates next."""
