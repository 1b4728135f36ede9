# Headless, so that clients see every replica and balance calls, not connections.
apiVersion: v1
kind: Service
{{ include "narrowcast.metadata" (list .) }}
spec:
  clusterIP: None
  selector: {{- include "narrowcast.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
