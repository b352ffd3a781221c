"""What a job is and what became of it: plain data."""
