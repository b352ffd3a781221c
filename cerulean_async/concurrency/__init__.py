"""General tools for asyncio, which know nothing of jobs: batching, retries, and the ownership of tasks."""
