"""The campaign's SQLite database. `schema.sql` and `format.py` define it, and the `*_table` modules have the SQL."""
