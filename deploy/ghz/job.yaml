# The load test, against a release named narrowcast in the same namespace. It fails on any failed
# call. The image is the Dockerfile's loadtest target. When the Job has finished, well or not:
#
#   kubectl logs job/narrowcast-loadtest                                     rates and percentiles
#   kubectl logs job/narrowcast-loadtest -c reports | base64 -d | tar -xz    the HTML reports
apiVersion: batch/v1
kind: Job
metadata:
  name: narrowcast-loadtest
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  template:
    metadata:
      annotations: {kubectl.kubernetes.io/default-container: ghz}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: ghz
          image: &image narrowcast-loadtest:0.2.0
          # It leaves its status to the next container, which would not start after a failure.
          command: [sh, -c, '/opt/loadtest/run.sh "$@"; echo $? >/reports/status', run.sh]
          args: ["dns:///narrowcast:50051", /reports]
          resources:
            requests: {cpu: "4", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: reports, mountPath: /reports}
      # A finished pod's volumes are gone, but its logs stay.
      containers:
        - name: reports
          image: *image
          command: [sh, -ec, '/opt/loadtest/print_reports.sh /reports; exit "$(cat /reports/status)"']
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext: *restricted
          volumeMounts: *mounts
      volumes:
        - {name: reports, emptyDir: {}}
