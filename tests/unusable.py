"""Why a published suite's tasks could not be loaded."""


def problems_of(suite):
    return {task.id: task.options.environment.unavailable for task in suite.tasks if "unusable" in task.tags}
