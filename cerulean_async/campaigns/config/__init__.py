"""What a user writes: the keys of a campaign, and readers for its YAML, JSON and CSV files."""
