"""SciPy's and NumPy's conventions, translated into filters.

Of an array these modules read only shape and type, so that lazy and traced arrays pass through them. Each
translation is remembered, which leaves a warm call one look-up dearer than a native one.
"""
