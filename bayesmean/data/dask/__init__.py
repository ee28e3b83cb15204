"""Reading data that Dask holds, where it lies. Loaded on first use."""
