"""What a process inside a job can learn about that job, from the variables and files that its scheduler provides."""
