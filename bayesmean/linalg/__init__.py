"""Matrices with structure: ragged blocks, sparse rows, block precisions and the Kalman filter."""
