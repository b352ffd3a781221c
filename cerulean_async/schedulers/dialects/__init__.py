"""What each scheduler is told, and what its answers mean. Nothing here does I/O."""
