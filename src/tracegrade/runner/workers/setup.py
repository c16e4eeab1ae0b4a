"""`--workers` and `--cluster`: where a run's workers are, and what may be sent to them."""

import dataclasses
import os
import pickle
from collections.abc import Sequence

from ...errors import InputError
from ...models.base import Model
from ...suite.suite import environments_of
from ...suite.task import Task
from ..attempt import RunContext
from . import worker
from .links import Site, ThisMachine, WorkerConfig
from .sources import Recipe

MAX_WORKERS = 256

_PROGRAM = "tracegrade.runner.workers.program"


def check_workers(workers: int, cluster: str | None) -> None:
    if worker.is_loading:
        raise InputError('a worker loads this file, which starts a run: put that under `if __name__ == "__main__":`')
    if workers > MAX_WORKERS:
        raise InputError(f"--workers is at most {MAX_WORKERS}, not {workers}")
    if cluster is not None and not (isinstance(cluster, str) and cluster.strip()):
        raise InputError("--cluster takes a Dask scheduler's address, as in tcp://10.0.0.5:8786")
    if cluster is not None and workers > 1:
        raise InputError("give either --workers or --cluster, which uses all of the cluster's workers")


def make_worker_config(
    recipe: Recipe, context: RunContext, tasks: Sequence[Task], workers: int, cluster: str | None
) -> WorkerConfig:
    if not all(environment.isolated for environment in environments_of(context.suite, tasks)):
        option = "--workers" if cluster is None else "--cluster"
        raise InputError(f"{option} needs an isolated environment: this suite's attempts share one backend")
    site: Site = ThisMachine(_PROGRAM, workers)
    if cluster is not None:
        from .cluster import Cluster

        _refuse_secrets(recipe, context)
        site = Cluster(_PROGRAM, cluster)
    has_rate_caps = any(model.requests_per_minute or model.tokens_per_minute for model in recipe.models)
    return WorkerConfig(site, pickle.dumps(recipe), recipe.file_digests(), has_rate_caps)


def plain_model(model: Model | str | None) -> Model | None:
    """With mappings that can be pickled."""
    if not isinstance(model, Model):
        return None if model is None else Model(model)
    return dataclasses.replace(model, headers=dict(model.headers), extra_body=dict(model.extra_body))


def _refuse_secrets(recipe: Recipe, context: RunContext) -> None:
    """A worker reads keys from its own environment. One that is written into a setting would pass the scheduler."""
    sent = pickle.dumps([recipe.models, recipe.agent and recipe.agent.pickled])
    # A placeholder such as "none" is also a part of ordinary settings.
    placeholders = {value.strip() for value in os.environ.values() if len(value.strip()) < 8}
    secrets = set(context.secrets) - set(context.suite.environment.secrets) - placeholders
    if any(secret.encode(errors="replace") in sent for secret in secrets):
        raise InputError(
            "--cluster sends no credential to the scheduler, and there may be one in a header, a URL, --extra-body or "
            "the agent: set it in each worker's environment, and name the variable with --api-key-env"
        )
