"""Running attempts in other processes, on this machine or on a Dask cluster.

The process that writes the run file is the writer. Its `Supervisor` starts the workers through a `Launcher` and sends
each a `WorkerConfig`; its `Pool` hands them attempts. `worker.main` is the program that each worker runs.
"""
