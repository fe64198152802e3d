"""The `sledge` command."""
