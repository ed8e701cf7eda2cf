"""CNN layers on the CPU. `im2col`, `winograd`, `direct` and `toeplitz` are the methods.

`tasks` divides a class of layers into boxes, and `boxes` fits those to the arrays of each call.
"""
