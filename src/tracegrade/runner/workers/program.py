"""The program that a worker runs."""

import dataclasses
import pickle

from ...models.base import Model
from ...suite.suite import select
from ..judging import make_judge
from ..resolve import make_context
from .sources import Recipe
from .worker import Assignment, serve


def main() -> None:
    serve(_prepare)


def _prepare(pickled: bytes, workers: int) -> Assignment:
    recipe: Recipe = pickle.loads(pickled)
    suite = recipe.load_suite()
    by_id = {task.id: task for task in suite.tasks}
    tasks = [by_id[id] for id in recipe.tasks] if by_id.keys() >= set(recipe.tasks) else select(suite, recipe.tasks)
    context = make_context(
        suite,
        tasks,
        model=_share(recipe.model, workers),
        agent=recipe.load_agent(_share(recipe.proxy_model, workers)),
        user_model=_share(recipe.user_model, workers),
        limits=recipe.limits,
        price=recipe.price,
    )
    judge = make_judge(_share(recipe.judge, workers), recipe.judge_steps)
    context = dataclasses.replace(context, judge=judge, faults=recipe.faults)
    return Assignment(context, tasks, recipe.trials, recipe.file_digests())


def _share(model: Model | None, workers: int) -> Model | None:
    if model is None:
        return None
    requests, tokens = (cap and cap / workers for cap in (model.requests_per_minute, model.tokens_per_minute))
    return dataclasses.replace(model, requests_per_minute=requests, tokens_per_minute=tokens)
