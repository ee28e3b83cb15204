"""Reading each form of data in memory: long tables, matrices, wide frames and DataArrays."""
