"""The process pool, the job queue and its worker."""
