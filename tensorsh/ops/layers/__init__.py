"""The layers of neural networks, with the names, arguments and defaults of PyTorch."""
