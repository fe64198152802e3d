// sledge run examples/multilevel.stan --data examples/radon.csv
// The table gives the three columns, the number of rows N and the number of counties J.
data {
  int<lower=0> N;
  int<lower=1> J;
  array[N] int<lower=1, upper=J> county;
  vector[N] floor;
  vector[N] radon;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] z;
  real b;
  real<lower=0> sigma;
}
transformed parameters {
  vector[J] a = mu + tau * z;
}
model {
  mu ~ normal(0, 5);
  tau ~ normal(0, 1);
  z ~ std_normal();
  b ~ normal(0, 5);
  sigma ~ exponential(1);
  radon ~ normal(a[county] + b * floor, sigma);
}
