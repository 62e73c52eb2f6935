"""One module for each framework, and the worker process that runs them.

This package stands alone, on Python 3.9 or later with NumPy, since a worker may live in an
environment that lacks tensorsh. A module imports its framework only inside its functions, so
tensorsh can read its tables. It defines:

    PACKAGE      what must be installed
    MODES        its ways to run, each with whether `:across` takes it unasked
    OPS          a template for each op (see `python_source`), or a function from the op's
                 arguments to one; a module without OPS is given an ONNX model
    IMPORTS      what the templates need, and DTYPE, how they name a dtype
    start        import the framework for a device, and give its version
    has_dtype    whether it has the dtype of this NumPy name
    run          run a program on arrays, in a mode
"""
