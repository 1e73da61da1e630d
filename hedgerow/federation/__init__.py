"""Setting up and running a real federation: certificates, keys, nginx and Flower's services."""
