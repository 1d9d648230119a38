"""The scheduler and the checks, in C, and the Python that loads them."""
