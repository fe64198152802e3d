from pathlib import Path

from sledge.compiler.stdlib.catalog import render_catalog


def test_function_reference_matches_generated_catalog():
    committed_page = (Path(__file__).parents[2] / "docs" / "functions.md").read_text()
    assert committed_page == render_catalog(), (
        "run: python -m sledge.compiler.stdlib.catalog > docs/functions.md"
    )
