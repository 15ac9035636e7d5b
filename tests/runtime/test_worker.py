"""Recovery of jobs whose worker has stopped sending heartbeats."""

from shapedex.runtime import worker as worker_module
from shapedex.runtime.job_queue import BACKGROUND_QUEUE, JobQueue
from shapedex.runtime.worker import Worker
from support import wait_until


def assign_job(connection, job_id, heartbeat_age_seconds, attempt_count):
    """Mark the job as running on a simulated worker."""
    connection.execute(
        """WITH worker AS (
               INSERT INTO procrastinate_workers (last_heartbeat) VALUES (now() - make_interval(secs => %s))
               RETURNING id)
           UPDATE procrastinate_jobs AS job SET status = 'doing', worker_id = worker.id, attempts = %s
           FROM worker WHERE job.id = %s""",
        [heartbeat_age_seconds, attempt_count, job_id],
    )


def test_stalled_jobs_are_requeued_up_to_the_attempt_limit(empty_database):
    completed_names = []
    handlers = {"record": lambda _connection, _process_pool, name: completed_names.append(name)}
    expired_age_seconds = worker_module._HEARTBEAT_TIMEOUT_SECONDS + 1
    with empty_database.connect() as connection:
        job_queue = JobQueue(connection)
        arguments = [{"name": name} for name in ("running", "stalled", "exhausted")]
        running_id, stalled_id, exhausted_id = job_ids = job_queue.enqueue_jobs("record", BACKGROUND_QUEUE, arguments)
        # A heartbeat in the future cannot expire during the test.
        assign_job(connection, running_id, -3600, 0)
        assign_job(connection, stalled_id, expired_age_seconds, 0)
        assign_job(connection, exhausted_id, expired_age_seconds, worker_module._MAX_STALLED_ATTEMPTS)
        with Worker(empty_database.url, empty_database.connect, handlers, 1) as worker:
            worker.start()
            wait_until(lambda: job_queue.get_statuses(job_ids) == {running_id: "doing", exhausted_id: "failed"})
    assert completed_names == ["stalled"]
