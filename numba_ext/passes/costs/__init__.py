"""The one cost model. `table` has every constant that decides whether a pass pays."""
