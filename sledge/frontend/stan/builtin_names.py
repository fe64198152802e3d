"""The names that Stan defines, so that errors can distinguish an unsupported function from a
misspelled one.
"""


def _split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RESERVED_WORDS = _split_names("auto export extern false repeat static struct then true typedef until var")
"""The reserved words that are not keywords of the grammar."""

_DISTRIBUTIONS = _split_names("""
    bernoulli bernoulli_logit bernoulli_logit_glm beta beta_binomial beta_neg_binomial beta_proportion
    binomial binomial_logit binomial_logit_glm categorical categorical_logit categorical_logit_glm cauchy
    chi_square dirichlet dirichlet_multinomial discrete_range double_exponential exp_mod_normal exponential
    frechet gamma gaussian_dlm_obs gumbel hypergeometric inv_chi_square inv_gamma inv_wishart
    inv_wishart_cholesky lkj_corr lkj_corr_cholesky lkj_cov logistic loglogistic lognormal multi_gp
    multi_gp_cholesky multi_normal multi_normal_cholesky multi_normal_prec multi_student_t
    multi_student_t_cholesky multinomial multinomial_logit neg_binomial neg_binomial_2 neg_binomial_2_log
    neg_binomial_2_log_glm normal normal_id_glm ordered_logistic ordered_logistic_glm ordered_probit pareto
    pareto_type_2 poisson poisson_log poisson_log_glm rayleigh scaled_inv_chi_square skew_double_exponential
    skew_normal std_normal student_t uniform von_mises weibull wiener wishart wishart_cholesky yule_simon
""")
_DISTRIBUTION_SUFFIXES = {"lpdf", "lpmf", "cdf", "lcdf", "lccdf", "rng"}

_FUNCTIONS = _split_names("""
    Phi Phi_approx abs acos acosh add add_diag append_array append_col append_row asin asinh atan atan2 atanh
    bessel_first_kind bessel_second_kind beta binary_log_loss block cbrt ceil chol2inv cholesky_decompose
    choose col cols columns_dot_product columns_dot_self cos cosh cov_exp_quad crossprod csr_extract
    csr_extract_u csr_extract_v csr_extract_w csr_matrix_times_vector csr_to_dense_matrix cumulative_sum
    determinant diag_matrix diag_post_multiply diag_pre_multiply diagonal digamma dims distance divide
    dot_product dot_self e eigendecompose_sym eigenvalues_sym eigenvectors_sym elt_divide elt_multiply erf
    erfc exp exp2 expm1 fabs falling_factorial fdim floor fma fmax fmin fmod gamma_p gamma_q
    generalized_inverse gp_dot_prod_cov gp_exp_quad_cov gp_exponential_cov gp_matern32_cov gp_matern52_cov
    gp_periodic_cov head hmm_hidden_state_prob hmm_latent_rng hmm_marginal hypergeometric_1F0
    hypergeometric_2F1 hypergeometric_3F2 hypergeometric_pFq hypot identity_matrix inc_beta int_step inv
    inv_Phi inv_cloglog inv_erfc inv_inc_beta inv_logit inv_sqrt inv_square inverse inverse_spd is_inf is_nan
    lambert_w0 lambert_wm1 lbeta lchoose ldexp lgamma linspaced_array linspaced_int_array linspaced_row_vector
    linspaced_vector lmgamma lmultiply log log10 log1m log1m_exp log1m_inv_logit log1p log1p_exp log2
    log_determinant log_determinant_spd log_diff_exp log_falling_factorial log_inv_logit log_inv_logit_diff
    log_mix log_modified_bessel_first_kind log_rising_factorial log_softmax log_sum_exp logical_and logical_eq
    logical_gt logical_gte logical_lt logical_lte logical_negation logical_neq logical_or logit
    machine_precision matrix_exp matrix_exp_multiply matrix_power max mdivide_left mdivide_left_spd
    mdivide_left_tri_low mdivide_right mdivide_right_spd mdivide_right_tri_low mean min minus
    modified_bessel_first_kind modified_bessel_second_kind modulus multiply multiply_log
    multiply_lower_tri_self_transpose negative_infinity norm1 norm2 not_a_number num_elements one_hot_array
    one_hot_int_array one_hot_row_vector one_hot_vector ones_array ones_int_array ones_row_vector ones_vector
    owens_t pi plus positive_infinity pow prod qr qr_Q qr_R qr_thin qr_thin_Q qr_thin_R quad_form
    quad_form_diag quad_form_sym quantile rank rep_array rep_matrix rep_row_vector rep_vector reverse
    rising_factorial round row rows rows_dot_product rows_dot_self scale_matrix_exp_multiply sd segment sin
    singular_values sinh size softmax sort_asc sort_desc sort_indices_asc sort_indices_desc sqrt sqrt2 square
    squared_distance std_normal_log_qf std_normal_qf step sub_col sub_row subtract sum svd svd_U svd_V
    symmetrize_from_lower_tri tail tan tanh tcrossprod tgamma to_array_1d to_array_2d to_int to_matrix
    to_row_vector to_vector trace trace_gen_quad_form trace_quad_form transpose trigamma trunc uniform_simplex
    variance zeros_array zeros_int_array zeros_row_vector zeros_vector
    integrate_ode integrate_ode_adams integrate_ode_bdf integrate_ode_rk45 map_rect ode_adams ode_adams_tol
    ode_adjoint_tol_ctl ode_bdf ode_bdf_tol ode_ckrk ode_ckrk_tol ode_rk45 ode_rk45_tol reduce_sum
    reduce_sum_static
""")
_FAMILY_PREFIXES = ("laplace_marginal", "laplace_latent")
_TRANSFORM_SUFFIXES = ("_constrain", "_unconstrain", "_jacobian")

_COMPLEX_FUNCTIONS = _split_names("""
    arg complex_schur_decompose complex_schur_decompose_t complex_schur_decompose_u conj eigendecompose
    eigenvalues eigenvectors fft fft2 get_imag get_real inv_fft inv_fft2 norm polar proj to_complex
""")
_ALGEBRAIC_SOLVERS = _split_names(
    "algebra_solver algebra_solver_newton solve_newton solve_newton_tol solve_powell solve_powell_tol"
)
_TUPLE_FUNCTIONS = _split_names("csr_extract eigendecompose_sym qr qr_thin svd")

UNSUPPORTED_FUNCTIONS = {
    **dict.fromkeys(_COMPLEX_FUNCTIONS, "complex numbers"),
    **dict.fromkeys(_TUPLE_FUNCTIONS, "tuples"),
    **dict.fromkeys(_ALGEBRAIC_SOLVERS, "algebraic solvers"),
    **dict.fromkeys(("dae", "dae_tol"), "DAE solvers"),
    "integrate_1d": "numerical integrals",
}
"""Maps each function to the unsupported feature of Stan that it belongs to."""

REMOVED_FUNCTIONS = {
    "increment_log_prob": "target += ...",
    "get_lp": "target()",
    "if_else": "condition ? a : b",
    "binomial_coefficient_log": "lchoose",
}
"""Maps each function to its replacement."""


def is_stan_distribution(name: str) -> bool:
    """Return whether Stan defines the distribution `name`, whether or not Sledge supports it."""
    return name in _DISTRIBUTIONS


def is_stan_function(name: str) -> bool:
    """Return whether Stan defines the function `name`, whether or not Sledge supports it."""
    stem, _, suffix = name.rpartition("_")
    return (
        name in _FUNCTIONS
        or (stem in _DISTRIBUTIONS and suffix in _DISTRIBUTION_SUFFIXES)
        or name.startswith(_FAMILY_PREFIXES)
        or name.endswith(_TRANSFORM_SUFFIXES)
    )
