"""What `/metrics` shows. No label holds a user's name or text."""

from prometheus_client import Counter, Gauge, Histogram

REQUEST_SECONDS = Histogram("unbraid_request_seconds", "Time to answer", ["method", "status"])
TASK_SECONDS = Histogram(
    "unbraid_task_seconds", "Time of tasks on workers", buckets=[0.01, 0.1, 1, 10, 100, 1000]
)
TASKS_LOST = Counter("unbraid_tasks_lost", "Tasks that lost their worker")
WORK_ENDED = Counter("unbraid_work_ended", "Jobs, datasets and exports", ["kind", "state"])
WORKERS = Gauge("unbraid_workers", "Workers", ["state"])
UNFINISHED = Gauge("unbraid_work_unfinished", "Jobs, datasets and exports", ["state"])
STORED_BYTES = Gauge("unbraid_stored_bytes", "What all users store")
