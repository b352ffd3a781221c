"""Forwards. A `port` accepts clients, its `route` finds a tunnel on the present link, and `splice` copies."""
