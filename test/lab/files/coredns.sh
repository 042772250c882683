# shellcheck shell=bash
# Runs CoreDNS under busybox's ash, and reports each line of its log that tells of a rejected token.
count_rejections() {
  while IFS= read -r line; do
    printf '%s\n' "$line"
    case $line in
    *Unauthorized | *'provide credentials'*)
      until wget -q -O /dev/null --post-data '' '{{.}}/report/coredns/rejected'; do sleep 1; done
      ;;
    esac
  done
}
exec /coredns "$@" > >(count_rejections) 2>&1
