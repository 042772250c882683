#!/usr/bin/env bash
# Makes sure that the tools of the named groups are on make's PATH: test, lab, lint, terraform,
# kubernetes-VERSION or kops-VERSION. One that is there already is used if its version fits. The others are
# fetched into $TOOLS, which needs no root, and linked from $TOOLS/bin.
set -euo pipefail

KUBERNETES=1.34.3
MOTO=5.1.22
GOLANGCI_LINT=2.15.0

root=$(cd "$(dirname "$0")/.." && pwd)
TOOLS=${TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/issuer-migrate}
PATH=$TOOLS/bin:$PATH

die() {
  printf '%s\n' "$@" >&2
  exit 1
}

# fits PATTERN TOOL ARG... succeeds if the tool is on PATH and its output matches.
fits() {
  local pattern=$1 output
  shift
  output=$("$@" 2>&1) && grep -qE "$pattern" <<<"$output"
}

link() { ln -sfn "$1" "$TOOLS/bin/${2:-${1##*/}}"; }

# conda DIR PACKAGE... installs the packages in $TOOLS/DIR, unless that has been done.
conda() {
  local dir=$TOOLS/$1
  shift
  [ ! -e "$dir/.complete" ] || return 0
  command -v micromamba >/dev/null ||
    die "micromamba is missing. It is needed to fetch $* from conda-forge." \
      "Install micromamba, or put those tools on PATH."
  echo "Fetching $* from conda-forge" >&2
  rm -rf "$dir"
  micromamba create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge "$@" >&2
  touch "$dir/.complete"
}

# from_conda TOOL PACKAGE VERSION PATTERN ARG... provides a tool whose output for ARG... matches.
from_conda() {
  local tool=$1 package=$2 version=$3 pattern=$4
  shift 4
  fits "$pattern" "$tool" "$@" && return
  conda "$package-$version" "$package=$version"
  link "$TOOLS/$package-$version/bin/$tool"
}

# download PACKAGE [APT_OPTION...] puts the package's file in the working directory.
download() { apt-get -qq "${@:2}" download "$1"; }

# download_with_dependencies PACKAGE [APT_OPTION...] adds all that it needs on an empty system.
download_with_dependencies() {
  apt-get -qq "${@:2}" -o Dir::State::status=/dev/null -o "Dir::Cache::archives=$PWD" -o Debug::NoLocking=true \
    install --download-only --no-install-recommends --yes "$1"
}

# debian PACKAGE [DOWNLOADER] unpacks a package in $TOOLS/debian/PACKAGE without installing it.
debian() {
  local dir=$TOOLS/debian/$1 downloader=${2:-download} work
  [ ! -d "$dir" ] || return 0
  command -v apt-get >/dev/null ||
    die "$1 is missing, and can only be fetched with apt-get. Install it with your package manager."
  echo "Fetching $1 with apt-get" >&2
  mkdir -p "$TOOLS/debian"
  work=$(mktemp -d "$TOOLS/debian/.fetch.XXXXXX")
  mkdir -p "$work/lists/partial" "$work/cache" "$work/partial"
  (
    cd "$work"
    # The system's package lists may be stale or absent; private ones need no root.
    private=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
    "$downloader" "$1" 2>/dev/null || { apt-get -qq "${private[@]}" update && "$downloader" "$1" "${private[@]}"; }
    for file in ./*.deb; do dpkg-deb -x "$file" files; done
  ) >&2
  mv "$work/files" "$dir"
  rm -rf "$work"
}

# from_debian PACKAGE TOOL... links tools of a Debian package.
from_debian() {
  local package=$1 tool
  shift
  debian "$package"
  for tool; do
    link "$(find "$TOOLS/debian/$package" -type f -name "$tool" -perm -u+x -print -quit)" "$tool"
  done
}

kubernetes() {
  local tool
  for tool; do
    case $tool in
    kubectl) from_conda "$tool" kubernetes-client $KUBERNETES "v${KUBERNETES%.*}\." version --client ;;
    *) from_conda "$tool" kubernetes-server $KUBERNETES "v${KUBERNETES%.*}\." --version ;;
    esac
  done
}

# The corrections in test/lab/moto are written for one version of moto.
moto() {
  local server
  if server=$(command -v moto_server); then
    server=$(readlink -f "$server")
    compgen -G "${server%/bin/*}/lib/python*/site-packages/moto-$MOTO.dist-info" >/dev/null && return
  fi
  conda "moto-$MOTO" "moto=$MOTO" flask flask-cors
  link "$TOOLS/moto-$MOTO/bin/moto_server"
}

build_kops() {
  local version
  version=$(sed -n 's|^[[:space:]]*k8s.io/kops v\([^ ]*\).*|\1|p' "$root/test/go.mod")
  fits "^$version\$" kops version --short && return
  echo "Building kops $version (up to 10 minutes, once)" >&2
  go -C "$root/test" build -o "$TOOLS/kops-$version/kops" k8s.io/kops/cmd/kops
  link "$TOOLS/kops-$version/kops"
}

# The version in test/go.mod is the one in kOps' manifest of the webhook.
build_webhook() {
  local module=github.com/aws/amazon-eks-pod-identity-webhook version
  version=$(go -C "$root/test" list -m -f '{{.Version}}' $module)
  fits "^$version\$" pod-identity-webhook --version && return
  echo "Building the pod identity webhook $version (a minute or two, once)" >&2
  go -C "$root/test" build -ldflags "-X main.webhookVersion=$version" -o "$TOOLS/pod-identity-webhook-$version/webhook" $module
  link "$TOOLS/pod-identity-webhook-$version/webhook" pod-identity-webhook
}

# older_kops VERSION builds that release from its Go module, as kops-VERSION.
older_kops() {
  fits "^$1\$" "kops-$1" version --short && return
  echo "Building kops $1 (up to 10 minutes, once)" >&2
  GOBIN=$TOOLS/kops-$1 go install "k8s.io/kops/cmd/kops@v$1"
  link "$TOOLS/kops-$1/kops" "kops-$1"
}

# conda-forge's prometheus lacks promtool, and from Debian 13 it is a package of its own.
rule_tester() {
  fits 'promtool, version' promtool --version && return
  if apt-cache show promtool >/dev/null 2>&1; then from_debian promtool promtool; else from_debian prometheus promtool; fi
}

cluster_tools() {
  kubernetes kube-apiserver kubectl
  from_conda etcd etcd 3.4.16 'etcd Version: 3\.[4-6]\.' --version
  moto
  build_kops
}

check_namespaces() {
  [ "$(uname -s)" = Linux ] || die "The lab needs Linux: it is made of Linux namespaces. Use a Linux virtual machine."
  unshare --user --map-root-user --mount --net true 2>/dev/null ||
    die "The lab needs user namespaces, and this system refuses them (unshare --user --map-root-user --mount --net true)." \
      "See the sysctls user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns."
}

# The lab's images are made of it, so it has to be the static build.
static_busybox() {
  if ! fits BusyBox busybox --help || ldd "$(command -v busybox)" >/dev/null 2>&1; then
    from_debian busybox-static busybox
  fi
}

# python_client MODULE provides Debian's Python with that module, down to libc, so that it runs in a pod with nothing but busybox.
python_client() {
  local name=python3-$1
  local dir=$TOOLS/debian/$name
  fits '^[0-9]+\.' "$name" -c "import $1; print($1.__version__)" && return
  debian "$name" download_with_dependencies
  install -m 755 "$root/test/lab/files/python.sh" "$dir/$name"
  # Pods mount it read-only, and would compile every module at each start.
  "$dir/$name" -c "import $1"
  link "$dir/$name"
}

lab_tools() {
  check_namespaces
  cluster_tools
  kubernetes kube-controller-manager kube-scheduler kubelet
  command -v kube-log-runner >/dev/null || from_conda kube-log-runner kubernetes-server $KUBERNETES . --help
  fits 'containerd.* v?1\.[67]\.' containerd --version || from_debian containerd containerd containerd-shim-runc-v2
  fits 'containerd' ctr --version || from_debian containerd ctr
  fits 'runc version 1\.' runc --version || from_debian runc runc
  fits 'CNI ptp plugin' ptp || from_debian containernetworking-plugins ptp host-local loopback
  static_busybox
  from_conda coredns coredns 1.8.4 'CoreDNS-1\.([89]|[1-9][0-9])\.' -version
  python_client kubernetes
  python_client boto3
  build_webhook
}

shell_linter() { from_conda shellcheck shellcheck 0.11.0 'version: 0\.11\.' --version; }

lint_tools() {
  shell_linter
  from_conda ruff ruff 0.16.9 'ruff 0\.16\.' --version
  # It can only read the Go version that it was built with, and conda-forge's build is older than ours.
  fits "version $GOLANGCI_LINT built with $(go env GOVERSION)" golangci-lint version && return
  echo "Building golangci-lint $GOLANGCI_LINT (a few minutes, once)" >&2
  GOBIN=$TOOLS/golangci-lint-$GOLANGCI_LINT go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$GOLANGCI_LINT"
  link "$TOOLS/golangci-lint-$GOLANGCI_LINT/golangci-lint"
}

mkdir -p "$TOOLS/bin"
for group; do
  case $group in
  test)
    [ "$(uname -s)" != Linux ] || static_busybox
    kubernetes kube-controller-manager
    cluster_tools
    from_conda jq jq 1.8.2 '^jq-1\.([6-9]|[1-9][0-9])' --version
    from_conda check-jsonschema check-jsonschema 0.35.0 'version 0\.(3[5-9]|[4-9][0-9])' --version
    shell_linter
    from_conda actionlint actionlint 1.7.12 '^v?1\.7\.' --version
    [ "$(uname -s)" != Linux ] || rule_tester
    ;;
  lab) lab_tools ;;
  lint) lint_tools ;;
  terraform)
    CHECKPOINT_DISABLE=1 from_conda terraform terraform 1.15.5 '^Terraform v1\.([5-9]|[1-9][0-9])\.' --version
    conda terraform-provider-aws-6.46.0 terraform-provider-aws=6.46.0
    ln -sfn "$TOOLS/terraform-provider-aws-6.46.0/plugins" "$TOOLS/terraform-plugins"
    ;;
  kubernetes-*)
    version=${group#kubernetes-}
    conda "kubernetes-server-$version" "kubernetes-server=$version"
    link "$TOOLS/kubernetes-server-$version/bin/kube-apiserver" "kube-apiserver-$version"
    ;;
  kops-*) older_kops "${group#kops-}" ;;
  *) die "usage: $0 [test|lab|lint|terraform|kubernetes-VERSION|kops-VERSION]..." ;;
  esac
done
