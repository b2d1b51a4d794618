"""Rules from a topology to findings about its cables. `judge.py` lists them."""
