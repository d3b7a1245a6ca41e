"""Ordinary jobs in many spellings, which should all cost the same. See `__main__.py`."""
