# The load test, against a release named narrowcast in the same namespace. It fails on any failed
# call, and its log has the rates and percentiles. The image is the Dockerfile's loadtest target.
apiVersion: batch/v1
kind: Job
metadata:
  name: narrowcast-loadtest
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ghz
          image: narrowcast-loadtest:0.2.0
          args: ["dns:///narrowcast:50051", /reports]
          resources:
            requests: {cpu: "4", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: reports, mountPath: /reports}
      volumes:
        - {name: reports, emptyDir: {}}
