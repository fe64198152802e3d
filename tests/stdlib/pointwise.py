"""Evaluates scalar calls at many points in one program. In a call, `{n}` is a point's nth coordinate."""

import numpy as np

from tests.compiler.support import compile_model, generate_variables


def _compile_calls(calls, kinds, points, *, with_target):
    """Return a model that evaluates `calls` at `points`, and the position that holds their real coordinates.

    Each call has a separate copy of the real arguments as parameters, so that the gradients do not mix.
    """
    points = np.array(points, float).reshape(len(points), len(kinds)).T
    real_mask = np.array([kind == "r" for kind in kinds])
    names = [
        f"{'x[CALL]' if is_real else 'k'}[{(real_mask[: index + 1] == is_real).sum()}][i]"
        for index, is_real in enumerate(real_mask)
    ]
    terms = [
        call.format(*names).replace("CALL", str(call_number)) for call_number, call in enumerate(calls, 1)
    ]
    point_count, real_count = points.shape[1], real_mask.sum()
    increments = "".join(f"for (i in 1:{point_count}) target += {term};" for term in terms)
    source = f"""
        data {{ array[{len(kinds) - real_count}, {point_count}] int k; }}
        parameters {{ array[{len(calls)}, {real_count}] vector[{point_count}] x; }}
        model {{ {increments if with_target else ""} }}
        generated quantities {{
          array[{len(calls)}, {point_count}] real value;
          for (i in 1:{point_count}) value[:, i] = {{ {", ".join(terms)} }};
        }}"""
    model = compile_model(source, {"k": points[~real_mask].astype(int).tolist()})
    return model, np.tile(points[real_mask], (len(calls), 1, 1))


def evaluate_calls(calls, kinds, points):
    """Return one row of values for each of `calls`.

    `kinds` has an "r" for each real argument and an "i" for each int.
    """
    model, position = _compile_calls(calls, kinds, points, with_target=False)
    return generate_variables(model, [position.ravel()])["value"][0]


def evaluate_and_check_gradients(calls, kinds, points, tolerance=2e-6):
    """Return the result of `evaluate_calls`, after two assertions.

    The vectorized log density must equal the sum of the scalar values, and every partial derivative must
    match finite differences.
    """
    model, position = _compile_calls(calls, kinds, points, with_target=True)

    def evaluate_at(*positions):
        return generate_variables(model, [point.ravel() for point in positions])["value"]

    (result,), (total, gradient) = evaluate_at(position), model.evaluate_log_density(position.ravel())
    assert np.isfinite(result).all()
    np.testing.assert_allclose(total, result.sum(), rtol=1e-11, atol=1e-11 * np.abs(result).max())
    for argument in range(position.shape[1]):
        step = np.zeros_like(position)
        step[:, argument] = 1e-5 * np.where(position[:, argument] == 0, 0.1, np.abs(position[:, argument]))
        far_left, left, right, far_right = evaluate_at(*(position + k * step for k in (-2, -1, 1, 2)))
        expected = (8 * (right - left) - (far_right - far_left)) / (12 * step[:, argument])
        rounding_error = 1e-13 * (1 + np.abs(result)) / step[:, argument]
        actual = gradient.reshape(position.shape)[:, argument]
        is_mismatch = ~(np.abs(actual - expected) <= tolerance * np.abs(expected) + rounding_error)
        assert not is_mismatch.any(), (
            argument,
            np.argwhere(is_mismatch).tolist(),
            actual[is_mismatch],
            expected[is_mismatch],
        )
    return result
