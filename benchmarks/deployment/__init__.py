"""What a deployed run costs, with the real services in network namespaces."""
