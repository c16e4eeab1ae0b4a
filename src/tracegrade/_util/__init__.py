"""General helpers that know nothing of tasks, agents or grades. Import each from its own module."""
