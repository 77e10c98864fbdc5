"""The functions of `scipy.signal` that are FIR filters along one axis.

Each is one filter over the whole array. Where SciPy treats the ends in a way that no boundary does, the few
results there are then computed again, from the few samples that they read.
"""
