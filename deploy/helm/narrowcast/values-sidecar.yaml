# The server as a native sidecar to a client, with tensors in shared memory. Put your own container in
# place of this one, which only sends a load.
regions:
  enabled: true
  clients:
    - name: client
      image: narrowcast:0.2.0
      command: [narrowcast, bench, --server=$(NARROWCAST_SERVER), --shared-memory, --duration=10m]
      # Enough to outlast a restart of the server, which Kubernetes delays from the second on.
      args: [--attempts=100]
      resources:
        limits: {memory: 1Gi}
