"""What `bench`, `compare` and `tune` share: shapes, inputs, timers and tables."""
