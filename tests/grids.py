"""Real runs with chosen outcomes, and the metrics of made-up tallies."""

from shop import LOOK, make_shop, refund, refund_task, scripted

from tracegrade import InfrastructureError, Suite, evaluate
from tracegrade.metrics.summary import RollUp, batches


def run_grid(out, grid, *, cost=0.01, tags=None, tasks=None, **options):
    """`grid` gives each task a mark per trial: + passes, - fails, ~ passes wastefully and E errors."""

    def agent(conversation, tools):
        mark = grid[conversation.task][conversation.trial]
        if mark == "E":
            raise InfrastructureError("outage")
        conversation.report_usage(10, 1, cost=cost)
        return scripted(*{"+": [refund()], "-": [refund(1)], "~": [LOOK, LOOK, refund()]}[mark])(conversation, tools)

    tasks = tasks or [refund_task(id, tags=(tags or {}).get(id, [])) for id in grid]
    suite = Suite("shop", make_shop(), tasks, policy=options.pop("policy", None))
    return evaluate(suite, agent=agent, trials=len(next(iter(grid.values()))), out=out, **options)


def numbered(*rows):
    return {f"t{number}": row for number, row in enumerate(rows)}


def summarize_tallies(tags_by_task, trials, tallies, gpus=None):
    roll_up = RollUp(tags_by_task, trials, ())
    for batch in batches(tallies):
        roll_up.add(batch)
    return {**roll_up.overall(gpus), "by_task": list(roll_up.task_rows()), "by_tag": roll_up.tag_rows()}
