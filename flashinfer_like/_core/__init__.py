"""What every operation runs on. It knows no operation: see docs/architecture.md."""
