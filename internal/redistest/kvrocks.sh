#!/bin/sh
# Starts kvrocks from the PATH with the command line that this package gives to
# redis-server, so that LAYERCACHE_REDIS_SERVER can name this file.
set -eu
port=$(sed -n 's/^port //p' "$1")
shift
exec kvrocks --bind 127.0.0.1 --port "$port" --dir . --log-dir stdout --workers 2 "$@" >server.log 2>&1
