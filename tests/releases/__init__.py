"""What earlier releases promised or stored, checked against real installs of them."""
