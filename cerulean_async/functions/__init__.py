"""Python functions run as jobs: `FunctionPool`."""
