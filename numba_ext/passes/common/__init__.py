"""What several passes share: copying, notes for `explain`, and two ways to walk a loop."""
