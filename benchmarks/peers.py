"""Runs one peer sampler on one posterior. It does not import Sledge, so peers can use a separate environment.

It reads the job as JSON from stdin, and writes the draws and their seconds to the .npz file that the argument
names. The seconds cover warm-up and sampling, not compilation.
"""

import json
import sys
import time
from functools import partial

import numpy as np

CHAINS, DRAWS = 4, 1000


def split_into_elements(variables):
    """Split each (chains, draws, ...) array into one (chains, draws) array for each element, named as in
    Stan.
    """
    return {
        f"{name}[{','.join(str(i + 1) for i in index)}]" if index else name: values[..., *index]
        for name, values in variables.items()
        for index in np.ndindex(values.shape[2:])
    }


def time_call(run):
    started = time.perf_counter()
    result = run()
    return time.perf_counter() - started, result


def run_stanli(job, fast_math=False, metric="diag_e"):
    import stanli

    model = stanli.Model(stan_code=job["source"], data=job["data"], fast_math=fast_math)
    options = {"chains": CHAINS, "samples": DRAWS, "parallel_chains": 1, "refresh": 0, "metric": metric}
    seconds, fit = time_call(lambda: model.sample(seed=job["seed"], **options))
    names = (name for name in model.constrained_names if name.partition("[")[0] in job["parameters"])
    return seconds, {name: fit.draws(name) for name in names}


def run_nutpie(job, adaptation):
    """Run nutpie on stanli's `fast_math` gradients through its BridgeStan interface, which needs no C++
    toolchain.
    """
    import nutpie
    import stanli
    from nutpie.compile_stan import CompiledStanModel

    mir = stanli.stan_to_mir(job["source"], fast_math=True)
    manifest = {"build_id": stanli.build_id(), "mir": mir, "name": "model"}
    library = nutpie._lib.StanLibrary(str(stanli._runtime_lib_path()))
    model = CompiledStanModel(
        dims=None, _coords=None, code=job["source"], data=None, library=library, model=None
    )
    model = model.with_data(**job["data"], __stanli=manifest)
    options = {"chains": CHAINS, "draws": DRAWS, "cores": 1, "progress_bar": False, "save_warmup": False}
    sample = partial(nutpie.sample, model, seed=job["seed"], adaptation=adaptation, **options)
    seconds, trace = time_call(sample)
    if seconds < 3:  # Building the ArviZ object would be significant, so time the run again without it.
        seconds, _ = time_call(lambda: sample(return_raw_trace=True))
    posterior = trace.posterior
    return seconds, split_into_elements({name: posterior[name].values for name in job["parameters"]})


def run_numpyro(job):
    import jax
    import numpyro_models
    from numpyro.infer import MCMC, NUTS

    jax.config.update("jax_enable_x64", True)
    data = {
        name: np.array(value) if isinstance(value, list) else value for name, value in job["data"].items()
    }

    def sample_chain(key):
        kernel = NUTS(getattr(numpyro_models, job["model_name"]))
        mcmc = MCMC(kernel, num_warmup=1000, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key, **data)
        return mcmc.get_samples()

    keys = jax.random.split(jax.random.key(job["seed"]), CHAINS)
    compiled = jax.jit(sample_chain).lower(keys[0]).compile()
    seconds, chains = time_call(lambda: [jax.block_until_ready(compiled(key)) for key in keys])
    return seconds, split_into_elements(
        {name: np.array([samples[name] for samples in chains]) for name in job["parameters"]}
    )


PEERS = {
    "stanli": run_stanli,
    "stanli, fast_math": partial(run_stanli, fast_math=True),
    "stanli, fast_math, dense": partial(run_stanli, fast_math=True, metric="dense_e"),
    "nutpie, diagonal": partial(run_nutpie, adaptation="diag"),
    "nutpie, low rank": partial(run_nutpie, adaptation="low_rank"),
    "NumPyro": run_numpyro,
}

if __name__ == "__main__":
    request = json.load(sys.stdin)
    elapsed, draws = PEERS[request["peer"]](request)
    np.savez(sys.argv[1], seconds=elapsed, names=list(draws), draws=list(draws.values()))
