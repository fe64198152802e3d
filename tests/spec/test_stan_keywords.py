"""`STAN_RESERVED_WORDS` agrees with the Stan parser and type checker."""

import re
from importlib.resources import files

from sledge.errors import InvalidJobError
from sledge.frontend.stan.type_checker import check_program
from sledge.spec.stan_keywords import STAN_RESERVED_WORDS


def is_rejected_as_variable_name(word):
    try:
        check_program(f"data {{ real {word}; }}", {})
    except InvalidJobError:
        return True
    return False


def test_reserved_words_are_exactly_the_names_that_the_front_end_rejects():
    # Any keyword must occur in the grammar or the source code of the front end.
    paths = (path for path in files("sledge.frontend.stan").iterdir() if path.name.endswith((".py", ".lark")))
    source = " ".join(path.read_text(encoding="utf-8") for path in paths)
    candidates = set(re.findall(r"\b[a-z][a-z_]*[a-z]\b", source)) | STAN_RESERVED_WORDS

    assert set(filter(is_rejected_as_variable_name, candidates)) == STAN_RESERVED_WORDS
