"""Dense and sparse matrix products, for the methods that are one."""
