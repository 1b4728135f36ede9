#!/usr/bin/env bash
# build_image.sh ARCHIVE BASE [BUILDAH_FLAG...]: builds the Dockerfile, and saves the image as
# `docker save` would. If BASE is empty, it is the one that fetch.sh assembled from Debian's packages.
# It must be the first process of new mount and PID namespaces, which end all that it leaves behind.
set -euo pipefail
# shellcheck source=scripts/toolchain.sh
source scripts/toolchain.sh
(($$ == 1)) || fail "run ./dev cluster --build-only, not this"
archive=$1
base=$2
parts=$toolchain/cluster
work=$(mktemp -d -p "$parts")
trap 'rm -rf "$work"' EXIT

# Buildah keeps the Dockerfile's cache mounts under TMPDIR, and notes of its own in /var/lib and
# /run. The resolver's settings may be in /run too, and must outlive the new mount.
export TMPDIR=$parts/cache CONTAINERS_HELPER_BINARY_DIR=$parts/conda/lib/podman
mkdir -p "$TMPDIR" "${archive%/*}"
resolver=$(readlink -f /etc/resolv.conf)
cp "$resolver" "$work/resolv.conf"
mount -t tmpfs tmpfs /var/lib
mount -t tmpfs tmpfs /run
mkdir /run/lock
[[ -e $resolver ]] || install -D -m 644 "$work/resolv.conf" "$resolver"

buildah() {
  "$parts/conda/bin/buildah" --root="$work/storage" --runroot="$work/run" --storage-driver=overlay \
    --storage-opt=overlay.skip_mount_home=true "$1" \
    --signature-policy="$parts/conda/etc/containers/policy.json" "${@:2}"
}

if [[ -z $base ]]; then
  base=localhost/base
  buildah build --quiet --tag=$base --file=- "$parts/base" <<'END'
FROM scratch
ADD files.tar /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
END
fi

# The build reaches the packages as this machine does: it borrows its authorities, which a proxy may
# need, and a micromamba. Neither stays in the image. A chroot, unlike runc, needs no cgroup.
borrowed=(--volume="$parts/conda/bin/micromamba:/usr/local/bin/micromamba:ro"
  --volume="${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}:/run/authorities.pem:ro")
for variable in SSL_CERT_FILE MAMBA_SSL_VERIFY PIP_CERT; do
  borrowed+=("--env=$variable=/run/authorities.pem" "--unsetenv=$variable")
done
# Buildah would raise these limits, which even root may be unable to do.
limits=("--ulimit=nofile=$(ulimit -Hn)" "--ulimit=nproc=$(ulimit -Hu | sed s/unlimited/-1/)")
buildah build --isolation=chroot "${borrowed[@]}" "${limits[@]}" --build-arg=BASE="$base" \
  --tag=localhost/built "${@:3}" .
buildah push --quiet localhost/built "docker-archive:$work/image.tar"
mv "$work/image.tar" "$archive"
