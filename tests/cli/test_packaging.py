import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_package_goes_into_the_wheel():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    packages = {
        ".".join([name, *init_file.parent.relative_to(ROOT / directory).parts])
        for name, directory in setuptools["package-dir"].items()
        for init_file in (ROOT / directory).rglob("__init__.py")
    }

    assert set(setuptools["packages"]) == packages
