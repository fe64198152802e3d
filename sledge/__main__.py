"""`python -m sledge` is the `sledge` command."""

from sledge.cli.main import main

main()
