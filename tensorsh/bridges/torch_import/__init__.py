"""Programs from `torch.export`, as models. Only `exporting` needs PyTorch."""
