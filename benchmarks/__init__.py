"""Measurements against real peers and servers. See README.md here."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as in the product, and before NumPy loads
