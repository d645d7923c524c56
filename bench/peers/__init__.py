"""The peers that time_torch.py times."""
