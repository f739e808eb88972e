"""What the families' tests and the contract suite share. See docs/testing.md."""
