"""Running attempts on a Dask cluster. This needs the extra [cluster].

An attempt runs in the same worker process as it would locally, started beside a Dask worker. Dask does the rest:

- *Placement*: a task takes a thread on some Dask worker, reports where it is, and does nothing but hold that thread.
- *Transport*: the bytes between the service and the process go through `Client.run`.

So the task carries no work. When Dask runs it again elsewhere, as it does when a worker dies, nothing runs twice.
"""
