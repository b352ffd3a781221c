"""A map's folder on the cluster: uploading it, storing which jobs it has, and reading the results."""
