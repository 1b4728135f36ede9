apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 10.88.0.1
authentication:
  x509: {clientCAFile: /run/node/tls.crt}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.88.0.1]
clusterDomain: cluster.local
resolvConf: ""
cgroupsPerQOS: $limits
# A changed Secret reaches its pods this soon, and not after a minute.
syncFrequency: 10s

# The machine is not the kubelet's to manage.
enforceNodeAllocatable: []
evictionHard: {memory.available: 100Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
maxOpenFiles: $open_files
oomScoreAdj: $oom_score
volumePluginDir: /var/lib/volume-plugins
