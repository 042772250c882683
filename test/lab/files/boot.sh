# shellcheck shell=sh
# Process 1 of a machine, run by busybox in new mount, PID and network namespaces.
# Arguments: the folder with the machine's /etc and /srv, its /var/log, its name, its address, the gateway.
set -eu

mount -t proc proc /proc
# When real root starts the lab, kubelet could change the host's sysctls.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys

mount --bind "$2" /var/log
mount --bind "$1/etc" /etc
mount --bind "$1/srv" /srv
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/lib
mount -o remount,bind,ro / || true # refused where the host has locked the mount's options
mount --make-rshared /
hostname "$3"

# The lab says when it has plugged in the network.
read -r _
ip link set lo up
ip link set veth0 name eth0
ip link set eth0 up
ip address add "$4/16" dev eth0
ip route add default via "$5"
echo 1 >/proc/sys/net/ipv4/ip_forward

export PATH=/etc/lab/bin TMPDIR=/run XDG_RUNTIME_DIR=/run HOME=/run GOGC=300

# Restarts a service that ends, as systemd would.
supervise() {
  service=$1
  shift
  while :; do
    "/etc/lab/bin/$service" "$@" >>"/var/log/$service.log" 2>&1 &
    echo $! >"/run/$service.pid"
    wait $! || true
    sleep 1
  done
}

supervise containerd --config /etc/containerd/config.toml &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
read -r root </etc/lab/kubelet-root
supervise kubelet --root-dir "$root" --config /etc/kubernetes/kubelet.yaml --kubeconfig /etc/kubernetes/kubelet.kubeconfig \
  --container-runtime-endpoint unix:///run/containerd/containerd.sock --node-ip "$4" --housekeeping-interval 5m --v 2 &

# Gives the lab's busybox, once kubelet has pulled it, the names of the images that it stands in for.
read -r images </etc/lab/busybox-names
# shellcheck disable=SC2086 # a list
until sleep 2 && /etc/lab/bin/ctr --namespace k8s.io images tag --force $images; do :; done
wait
