"""Derivatives of a filter, written once for every framework in terms of two operations of our own.

    filter(x, weights)[i]    = sum over j of conj(weights[j]) * x[i*stride + j*dilation - left]
    weight_gradient(x, g)[j] = sum over i of conj(g[i])       * x[i*stride + j*dilation - left]

The derivatives of each are made of these two again, so they can be differentiated to any order.
"""
