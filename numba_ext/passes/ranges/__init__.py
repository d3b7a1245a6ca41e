"""Passes that cut, join or copy the range of a loop. The order of iterations stays."""
