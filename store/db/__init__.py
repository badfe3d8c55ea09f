"""The SQLite file: its tables, its connections and its migrations."""
