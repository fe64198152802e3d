"""Fuzzes the parser and compiler with mutated programs. Each must run, or be rejected with a SledgeError.

    python -m tests.operations.fuzzing FIRST_SEED COUNT [TIMEOUT_SECONDS]

This prints each distinct crash, with a program that causes it. Exceeding the compilation timeout counts as a
crash.
"""

import os
import random
import re
import signal
import sys
import threading
import traceback
from collections import Counter
from itertools import product
from multiprocessing import get_context

import numpy as np

from sledge.compiler import model as compiler
from sledge.compiler.stdlib import LIBRARY
from sledge.compiler.stdlib.registry import Builtin
from sledge.errors import SledgeError
from sledge.frontend.stan.types import Type
from sledge.spec.limits import JOB_STACK_BYTES
from sledge.spec.settings import Settings
from sledge.tasks.preparation import parse_spec, validate_job
from tests.compiler.random_programs import RandomProgram
from tests.operations.adversarial_programs import INVALID_PROGRAMS
from tests.serving import make_stan_job

DEFAULT_TIMEOUT_SECONDS = 20
TOKEN_PATTERN = re.compile(r'"[^"]*"|\d+\.?\d*(?:e-?\d+)?|\w+|[-+*/<>=!.&|%]+|\S')
NUMBERS = "0 1 2 -1 7 0.0 1e-320 1e308 1e999 2147483647 2147483648 99999999999999999999 (-2147483647-1)"
OPERATORS = "+ - * / % %/% ^ .* ./ .^ \\ < == != && ||"
NOISE_TOKENS = """{ } ( ) [ ] , ; : ? ~ | ' " . = += T[0,] /* // \0 é \U0001f600 #include for while if else
    break continue return void real int vector matrix array tuple target data print reject <lower=0> [] {}"""
SIZES = (0, 1, 2, 3, 3, 3, 3, 9)
TYPES = [Type(*fields) for fields in product(("int", "real", "vector", "row_vector", "matrix"), (0, 0, 1, 2))]
SHORT_PROGRAMS = [text for text, _ in INVALID_PROGRAMS.values() if len(text) < 1000]
BUILTINS = sorted(name for name, function in LIBRARY.items() if type(function) is Builtin)


def generate_mutated_text(rng):
    """Return a program with tokens deleted, inserted or copied at random, and its data.

    This mainly tests the parser.
    """
    program = RandomProgram(rng.getrandbits(32))
    is_adversarial = rng.random() < 0.3
    tokens = TOKEN_PATTERN.findall(rng.choice(SHORT_PROGRAMS) if is_adversarial else program.source)
    for _ in range(rng.randint(1, 3)):
        index, source_index = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        replacement = rng.choice(
            [[], [rng.choice(NOISE_TOKENS.split())], tokens[source_index : source_index + rng.randint(1, 9)]]
        )
        tokens[index : index + rng.randint(0, 2)] = replacement
    return " ".join(tokens), {} if is_adversarial else program.data


def generate_substituted_tokens(rng):
    """Return a program with tokens replaced by others of the same class, and its data.

    It parses, and often runs.
    """
    program = RandomProgram(rng.getrandbits(32), fixed_control=True)
    head, keyword, body = program.source.partition("parameters")
    tokens = TOKEN_PATTERN.findall(body)
    variables = [token for token in tokens if re.fullmatch(r"[a-zA-Z]\d*", token)]
    for _ in range(rng.randint(1, 2)):
        token_classes = [
            (lambda token: token[0].isdigit(), NUMBERS.split()),
            (variables.__contains__, variables),
        ]
        token_classes += [
            (OPERATORS.split().__contains__, OPERATORS.split()),
            (BUILTINS.__contains__, BUILTINS),
        ]
        is_in_class, choices = rng.choice(token_classes)
        if indices := [index for index, token in enumerate(tokens) if is_in_class(token)]:
            tokens[rng.choice(indices)] = rng.choice(choices)
    return head + keyword + " ".join(tokens), program.data


def generate_library_call(rng):
    """Return a program that calls a random built-in with valid types, but arbitrary sizes and values."""
    name = rng.choice(BUILTINS)
    for _ in range(200):
        types = [rng.choice(TYPES) for _ in rng.choice(LIBRARY[name].overloads).parameters]
        if result := LIBRARY[name].infer_result_type(types):
            break
    default_size = rng.choice(SIZES)
    block = rng.choice(["generated quantities", *["transformed data", "model"] * (not name.endswith("_rng"))])
    scalars = [
        "0.5",
        "2",
        "0",
        "-1",
        "1e308",
        "not_a_number()",
        *["p", "exp(p)"] * 3 * (block != "transformed data"),
    ]

    def choose_size():
        return default_size if rng.random() < 0.85 else rng.choice(SIZES)

    def generate_value(stan_type):
        if stan_type.array_rank:
            element = generate_value(Type(stan_type.base, stan_type.array_rank - 1))
            return f"rep_array({element}, {choose_size()})"
        if stan_type.base == "int":
            return rng.choice(["1", "1", "2", "3", "0", "-1", "50"])
        scalar = f"(1.0 * {rng.choice(scalars)})"
        if stan_type.base == "matrix":
            return rng.choice(
                [
                    f"rep_matrix({scalar}, {choose_size()}, {choose_size()})",
                    f"diag_matrix(rep_vector({scalar}, {choose_size()}))",
                ]
            )
        return scalar if stan_type.base == "real" else f"rep_{stan_type.base}({scalar}, {choose_size()})"

    first_argument, other_arguments = (
        "".join(map(generate_value, types[:1])),
        ", ".join(map(generate_value, types[1:])),
    )
    separator = " | " if re.search(r"_(lu?p[dm]f|l?c?cdf)$", name) else ", "
    call = f"{name}({separator.join(filter(None, (first_argument, other_arguments)))})"
    statement = f"target += {call};" if block == "model" and result else f"print({call});"
    blocks = {"transformed data": "", "parameters": "real p;", "model": "", "generated quantities": ""}
    return " ".join(
        f"{title} {{ {body} }}" for title, body in (blocks | {block: blocks[block] + statement}).items()
    ), {}


def generate_case(seed):
    """Return the program and data for `seed`."""
    rng = random.Random(seed)
    return rng.choice([generate_mutated_text, generate_substituted_tokens, generate_library_call])(rng)


def compile_and_run(source, data):
    """Validate, compile and evaluate `source`.

    Return the last stage that it reached, or the location of a crash.
    """
    stage = "rejected"
    try:
        spec = parse_spec(make_stan_job(source, data=data, draws=1))
        prepared_job = validate_job(spec, Settings().max_stored_size)
        stage = "rejected by the compiler"
        stop_event = threading.Event()
        model = compiler.Model(
            prepared_job.program, prepared_job.data, seed=1, gradient=True, value=True, stop_event=stop_event
        )
        stage = "stopped while running"
        # A mutated loop may be legitimately infinite, so replace the timeout with a CPU time limit.
        signal.alarm(0)
        signal.setitimer(signal.ITIMER_PROF, 1)
        position = np.linspace(0.1, 0.5, model.density.dimension)
        model.evaluate_log_density(position)
        model.write_array(model.density.create_workspace(), position[None], np.random.default_rng(1))
    except SledgeError:
        return stage
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return (
            f"CRASH: {type(error).__name__} in {os.path.basename(frame.filename)}:{frame.lineno} {frame.name}"
        )
    return "ran"


def run_in_subprocess(source, data, timeout_seconds):
    """Call `compile_and_run` in a forked process with a job's stack size. Return its result or crash."""
    reader, writer = get_context("fork").Pipe(duplex=False)

    def run_child():
        signal.alarm(timeout_seconds)
        threading.stack_size(JOB_STACK_BYTES)
        thread = threading.Thread(target=lambda: writer.send(compile_and_run(source, data)))
        thread.start()
        thread.join()

    process = get_context("fork").Process(target=run_child)
    process.start()
    process.join()
    if process.exitcode == -signal.SIGPROF:
        return "reached the CPU time limit"
    return f"CRASH: exit {process.exitcode}" if process.exitcode else reader.recv()


def main(first_seed, count, timeout_seconds=DEFAULT_TIMEOUT_SECONDS):
    compiler.preload_compiler()
    compile_and_run("parameters { real p; } model { p ~ normal(0, 1); }", {})
    signal.setitimer(signal.ITIMER_PROF, 0)
    outcomes = Counter()
    for seed in range(first_seed, first_seed + count):
        source, data = generate_case(seed)
        result = run_in_subprocess(source, data, timeout_seconds)
        outcomes[result] += 1
        if result.startswith("CRASH") and outcomes[result] <= 3:
            print(f"{result}, seed {seed}:\n{source}\n", flush=True)
    print(dict(outcomes))
    return any(result.startswith("CRASH") for result in outcomes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
