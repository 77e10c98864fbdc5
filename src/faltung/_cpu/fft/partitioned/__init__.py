"""Partitioned convolution: a long kernel on a signal that arrives in short blocks, each answered at once.

The kernel is cut into partitions of 64, 256, 1024... taps, and those of one size make a *level*. A level
keeps a delay line of the signal's spectra, and its sums are one inverse transform of their products with
the partitions'. It works a whole partition ahead, and so has that long to do it in, a little with each block.

    tap 0                                                                        the last
    | direct | 64 ... | 256 ... | 1024 ... | 4096 ... | 1024 ... | 256 ... | 64 ... | direct |

The sizes fall again towards the end, so that a transform only ever mixes samples that lie in the windows of
all the results it adds to. Silence, outliers and fades then need no guard, and cost what noise does.

`partitions` cuts a kernel. A *convolver* takes one real signal through one: `levels` does its transforms, and
`sums` adds them to the direct taps and checks the results. `terms` states channels of any type as
convolvers, `feed` takes a block through all of them, and `convolvers` holds their memory. Sums are float64.
"""
