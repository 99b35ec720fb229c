"""What a running job can learn about itself."""

from allotment.client.context import JobContext

# One process runs one job at a time, and the job's own threads must see it too.
_running: JobContext | None = None


def current() -> JobContext:
    """Describe the job that this process is running. Outside a job, `node` is None."""
    return _running or JobContext()


def set_current(context: JobContext | None) -> None:
    global _running
    _running = context
