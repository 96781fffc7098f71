"""The CUDA back end, on CuPy. Importing this package does not import CuPy; its modules do."""
