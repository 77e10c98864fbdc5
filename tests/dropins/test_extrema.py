"""The maximum and minimum filters, against NumPy's sliding windows and against SciPy."""
