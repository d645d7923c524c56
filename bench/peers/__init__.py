"""The peers that compare.py times."""
