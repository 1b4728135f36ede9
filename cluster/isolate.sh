#!/usr/bin/env bash
# isolate.sh PARTS LOGS COMMAND...: fits out new namespaces as a node that cannot change the machine
# or reach beyond itself, and runs the command there. The parts appear at /run/parts, and the
# node's settings and state at /run/node.
set -euo pipefail
if (($$ != 1)); then
  echo "dev: run ./dev cluster, not this" >&2
  exit 1
fi

own_files() {
  mount -t tmpfs tmpfs /run
  mkdir /run/parts
  mount --bind -o ro "$1" /run/parts
  mount --bind "$2" /var/log
  mount -t tmpfs tmpfs /var/lib
  cp -r cluster/config /run/node
  mount --bind /dev/null /dev/kmsg # The kubelet would read the whole machine's log.
}

# The root of the cgroup namespace is what cgroups.py made, so new mounts show nothing else.
own_cgroups() {
  local controllers
  umount --recursive /sys/fs/cgroup
  mount -t tmpfs tmpfs /sys/fs/cgroup
  cut -d : -f 2 /proc/self/cgroup | grep -v -e '^$' -e ^name= | while read -r controllers; do
    mkdir "/sys/fs/cgroup/$controllers"
    mount -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$controllers"
  done
}

read_only_cgroups() {
  findmnt --noheadings --list --output TARGET --types cgroup,cgroup2 |
    xargs -r -n 1 mount -o remount,bind,ro
}

# Only /proc/sys/net belongs to these namespaces. The kubelet insists on six values that are the
# whole machine's, and writes none that it finds set, so it finds them in ordinary files.
read_only_kernel_settings() {
  local name value
  mount -o remount,bind,ro /sys
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  while read -r name value; do
    echo "$value" >"/run/node/$name"
    mount --bind -o ro "/run/node/$name" "/proc/sys/${name//.//}"
  done <<'END'
kernel.keys.root_maxbytes 25000000
kernel.keys.root_maxkeys 1000000
kernel.panic 10
kernel.panic_on_oops 1
vm.overcommit_memory 1
vm.panic_on_oom 0
END
}

# A bridge for the node and its pods, with no route out. Its hardware address is fixed, or else it
# would change as pods come and go.
own_network() {
  busybox hostname node
  busybox ip link set lo up
  busybox ip link add cni0 type bridge
  busybox ip link set cni0 address 02:00:00:00:00:01 up
  busybox ip address add 10.88.0.1/24 dev cni0
}

export LIBMOUNT_UTAB=/dev/null HOME=/run/node KUBECONFIG=/run/node/kubeconfig
own_files "$1" "$2"
PATH=/run/node/bin:/run/parts/conda/bin:/run/parts/nvidia:/run/parts/debian/files/usr/bin:$PATH
PATH+=:/run/parts/debian/files/bin
if [[ $NODE_LIMITS ]]; then own_cgroups; else read_only_cgroups; fi
read_only_kernel_settings
own_network
# Volumes need shared mounts. These were made private first, so none is shared with the machine.
mount --make-rshared /

# This shell stays as the first process, to reap the orphans that containerd makes.
"${@:3}"
