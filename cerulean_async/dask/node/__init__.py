"""The program that runs inside the jobs. It may import Dask and the standard library, but not this package."""
