"""Parsing of table files into typed columns. Only `reading` and its imports load pyarrow; workers do not."""
