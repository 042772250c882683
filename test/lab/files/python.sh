#!/bin/sh
# Runs the Python of the Debian packages that are unpacked around this script, with their own libc.
root=$(dirname "$(readlink -f "$0")")
libraries=$root/lib/x86_64-linux-gnu:$root/usr/lib/x86_64-linux-gnu
loader=$root/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2
[ -e "$loader" ] || loader=$root/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2
export PYTHONHOME="$root/usr" PYTHONPATH="$root/usr/lib/python3/dist-packages"
exec "$loader" --library-path "$libraries" "$root/usr/bin/python3" -S "$@"
