"""Test models, one for each form of likelihood that the optimization passes recognize."""

import numpy as np

_rng = np.random.default_rng(3)
N, J, K = 403, 11, 13
_x = _rng.normal(size=N)
DATA = {
    "N": N,
    "J": J,
    "K": K,
    "x": _x,
    "y": 1 + 2 * _x + _rng.normal(size=N),
    "X": _rng.normal(size=(N, K)),
    "rows": _rng.normal(size=(N, 3)),
    "dose": _rng.integers(0, 3, N).astype(float),
    "noise": _rng.uniform(0.5, 2, N),
    "group": _rng.integers(1, J + 1, N),
    "flag": _rng.integers(0, 2, N),
    "count": _rng.poisson(3, N),
    "responses": _rng.integers(0, 2, (J, 37)),
}
_DATA_BLOCK = """
data {
  int N; int J; int K; vector[N] x; vector[N] y; matrix[N, K] X; array[N] vector[3] rows;
  vector[N] dose; vector<lower=0>[N] noise; array[N] int group;
  array[N] int flag; array[N] int count; array[J, 37] int responses;
}
"""

_BODIES = {
    "regression": """
        parameters { real a; vector[K] b; real<lower=0> s; }
        model { b ~ normal(0, 2); y ~ normal(a + X * b, s); }""",
    "regression_in_loops": """
        parameters { real a; array[K] real b; real<lower=0> s; }
        model {
          for (n in 1:N) {
            real mu = a;
            for (k in 1:K) mu += X[n, k] * b[k];
            y[n] ~ normal(mu, s * noise[n]);
          }
        }""",
    "fixed_noise_scale": """
        parameters { vector[3] b; }
        model { for (n in 2:N) y[n] ~ normal(rows[n]' * b + 0.5 * y[n - 1], noise[n]); }""",
    "centered_predictors": """
        transformed data {
          int M = K - 1;
          matrix[N, M] centered;
          for (k in 2:K) centered[:, k - 1] = X[:, k] - mean(X[:, k]);
        }
        parameters { real a; vector[M] b; real<lower=0> s; }
        model {
          target += student_t_lpdf(s | 3, 0, 10) - 1 * student_t_lccdf(0 | 3, 0, 10);
          target += normal_id_glm_lpdf(y | centered, a, b, s);
        }""",
    "groups": """
        parameters { real mu; real<lower=0> tau; vector[J] raw; real b; real<lower=0> s; }
        transformed parameters { vector[J] a = mu + tau * raw; }
        model {
          vector[N] fit = rep_vector(0, N);
          fit += b * dose;
          for (n in 1:N) fit[n] += a[group[n]];
          raw ~ std_normal();
          y ~ normal(fit, s);
        }""",
    "group_slopes": """
        parameters { vector[J] a; vector[J] b; vector<lower=0>[J] s; }
        model { y ~ student_t(4, a[group] + b[group] .* x, s[group]); }""",
    "logistic": """
        transformed data { matrix[N, 2] both = [x', dose']'; }
        parameters { real a; vector[2] b; vector[K] c; }
        model { flag ~ bernoulli_logit_glm(both, a, b); flag ~ bernoulli_logit(X * c); }""",
    "repeated_rows": """
        parameters { vector[J] a; real b; }
        model { flag ~ bernoulli_logit(a[group] + b * dose); count ~ poisson_log(a[group] * b); }""",
    "sufficient_statistics": """
        parameters { real<lower=0> shape; real<lower=0> rate; }
        model { noise ~ gamma(shape, rate); count ~ poisson(rate); rate ~ normal(mean(noise), sd(y)); }""",
    "item_response": """
        parameters { vector[37] ability; vector<lower=0>[J] slope; vector[J] level; }
        model { for (j in 1:J) responses[j] ~ bernoulli_logit(slope[j] * (ability - level[j])); }""",
    "volatility": """
        parameters { real mu; real<lower=0> w; real<lower=0, upper=1> a; real<lower=0, upper=1 - a> b; }
        model {
          vector[N] s;
          s[1] = 1;
          for (t in 2:N) s[t] = sqrt(w + a * square(y[t - 1] - mu) + b * square(s[t - 1]));
          y ~ normal(mu, s);
        }""",
    "mixture": """
        parameters { vector[J] mu; vector<lower=0>[J] s; real<lower=0, upper=1> p; }
        model {
          for (n in 1:N) {
            vector[J] parts;
            for (j in 1:J) parts[j] = normal_lpdf(y[n] | mu[j], s[j]);
            target += log_mix(p, log_sum_exp(parts), cauchy_lpdf(y[n] | 0, 5));
          }
        }""",
    "two_components": """
        parameters { vector[2] mu; }
        model {
          for (n in 1:N) {
            array[2] real parts;
            for (k in 1:2) parts[k] = normal_lpdf(y[n] | mu[k], 1);
            target += log_sum_exp(parts);
          }
        }""",
    "local_copy_of_data": """
        parameters { real a; }
        model { for (n in 1:N) { real s = noise[min(n + 1, N)]; y[n] ~ normal(a, s); } }""",
    "binomial_trials": """
        parameters { vector[J] a; }
        model { for (j in 1:J) flag ~ binomial_logit(rep_array(j, N), a[j] * x); }""",
    "rare_branches": """
        parameters { real<lower=0> a; real<lower=0> b; }
        model {
          noise ~ gamma(a, b);
          for (n in 1:N) noise[n] ~ logistic(a, b) T[0, ];
          for (n in 1:N) target += log_mix(0.3, gamma_lpdf(noise[n] | a, b), weibull_lpdf(noise[n] | b, a));
        }""",
    "censoring": """
        parameters { real a; real b; real<lower=0> s; }
        model {
          for (n in 1:N) {
            if (flag[n]) target += normal_lpdf(y[n] | a + b * x[n], s);
            else target += logistic_lccdf(y[n] | a + b * x[n], s);
          }
        }""",
    "loop_invariant_statements": """
        parameters { vector[K] b; real<lower=0> s; }
        model {
          real total = 0;
          for (n in 1:N) {
            vector[K] weights = exp(b) / sum(exp(b));
            total += cauchy_lpdf(y[n] | X[n] * weights, s);
          }
          target += 0.5 * total;
        }""",
    "bounds": """
        parameters {
          real<upper=2> a; real<lower=a> b; vector<lower=a, upper=b>[J] c; vector<lower=dose>[N] d;
          matrix<offset=a, multiplier=exp(b)>[2, 5] m; array[2, 3] row_vector<lower=0>[2] e;
        }
        model {
          to_vector(m) ~ cauchy(m[2, 1], 3); c ~ normal(a, 1); d ~ lognormal(b, 2);
          for (i in 1:2) for (j in 1:3) e[i, j] ~ exponential(i + 2 * j);
        }""",
}
PROGRAMS = {name: _DATA_BLOCK + body for name, body in _BODIES.items()}
