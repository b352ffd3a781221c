"""The campaign's SQLite database. `schema.sql` and `schema.py` define it, and the `*_table` modules have the SQL."""
