"""A private Kubernetes cluster of one node, on which tests/cluster installs the chart."""
