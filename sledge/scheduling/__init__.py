"""Job scheduling on Redis: the queue, leases, the job index, the webhook outbox and the reconciler."""
