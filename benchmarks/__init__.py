"""The comparison suite. `conftest.py` explains how a case is written."""
