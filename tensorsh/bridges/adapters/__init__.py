"""One module for each framework, and the worker process that runs them.

This package stands alone, on Python 3.9 or later with NumPy, since a worker may live in an
environment that lacks tensorsh. A module imports its framework only inside its functions, so
tensorsh can read its settings. It defines:

    PACKAGE      what must be installed
    MODES        its ways to run, each with whether `:across` takes it unasked
    IMPORTS      what its source begins with; a module without them gets an ONNX model or its path
    NAMESPACE    where the functions in an op's spelling are, and DTYPE, how it names a dtype
    TAKES_NUMBERS  whether those functions take a number in the place of a tensor
    HELPERS      the bodies of functions of `(x, key, values)`, for updates that need a statement
    start        import the framework for a device, and give its version
    has_dtype    whether it has the dtype of this NumPy name
    run          run a program on arrays, in a mode
"""
